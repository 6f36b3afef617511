"""Runs Parakeet, with either head."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from paraserve.messages import ctc
from paraserve.messages.arrays import Array, Ints
from paraserve.messages.description import ModelDescription
from paraserve.messages.jobs import Tokens, Utterance
from paraserve.models.candidates import add_candidates, split_candidates
from paraserve.models.family import Family, Rebuilt
from paraserve.models.parakeet import conformer, decoding, front_end, subsampling
from paraserve.models.parakeet.beam import Beam
from paraserve.models.parakeet.front_end import FRAME_RATE
from paraserve.models.parakeet.hold import Hold, TokenKinds
from paraserve.models.parakeet.step import add_start, build_step
from paraserve.models.published import Published
from paraserve.models.rebuild.checkpoint import Checkpoint
from paraserve.runtime import padding
from paraserve.runtime.device import Device
from paraserve.runtime.graph import Value
from paraserve.runtime.layers import Network
from paraserve.text import word_tables
from paraserve.text.hotwords import pieces_of
from paraserve.text.languages import languages_in
from paraserve.text.lexicon import Lexicon

_DURATIONS = [0, 1, 2, 3, 4]
_TRANSDUCER_SETTINGS = {
    "durations": _DURATIONS,
    "hidden_act": "relu",
    "max_symbols_per_step": decoding.MAX_TOKENS_PER_FRAME,
}


class ParakeetTdt:
    def __init__(self, parts: Rebuilt) -> None:
        self.description = parts.description
        self._parts = parts
        blank = len(parts.description.vocabulary) - 1
        self._decoder = decoding.Decoder(parts.sessions["step"], blank, np.array(_DURATIONS))
        if parts.description.drifts:
            word_tables.load()  # Otherwise the first held job would stall its whole batch.

    def run(self, batch: Sequence[Utterance]) -> list[Tokens]:
        feeds, lengths, frames = _lay_out(batch, self._parts.device)
        beams = [*map(self._beam, batch)]
        feeds["hypotheses"] = np.zeros(decoding.count_hypotheses(beams).sum(), np.int64)
        _, start = self._parts.sessions["encoder"].run(feeds, keep=("encoded", "state"))
        return self._decoder.decode(start, lengths, frames, beams)

    def _beam(self, utterance: Utterance) -> Beam | None:
        if not (utterance.phrases or utterance.languages):
            return None
        hold = Hold(self._kinds, Lexicon(utterance.languages)) if utterance.languages else None
        return Beam(self._pieces, utterance.phrases, hold)

    @cached_property
    def _kinds(self) -> TokenKinds:
        return TokenKinds(self._parts.description.vocabulary)

    @cached_property
    def _pieces(self) -> list[str]:
        return [*pieces_of(self._parts.description.vocabulary[:-1]), ""]


class ParakeetCtc:
    def __init__(self, parts: Rebuilt) -> None:
        self.description = parts.description
        self._parts = parts

    def run(self, batch: Sequence[Utterance]) -> list[Tokens]:
        feeds, lengths, _ = _lay_out(batch, self._parts.device)
        outputs, _ = self._parts.sessions["encoder"].run(feeds)
        frames = [Tokens(*each, np.empty(0)) for each in split_candidates(outputs, lengths)]
        return ctc.as_asked(
            batch, frames, len(self._parts.description.vocabulary) - 1, FRAME_RATE.frame_seconds
        )


def _lay_out(batch: Sequence[Utterance], device: Device) -> tuple[dict[str, Array], Ints, int]:
    """The encoder's feeds, each item's frames, and the frames that all are padded to."""
    lengths = np.array([FRAME_RATE.count_frames(len(each.samples)) for each in batch])
    frames = padding.bucket(int(lengths.max()), device)
    feeds = front_end.feeds([each.samples for each in batch], frames, device)
    return feeds | conformer.feeds(lengths, frames), lengths, frames


class _Source:
    def __init__(self, published: Published) -> None:
        self._vocabulary = published.folder.vocabulary
        self._checkpoint = checkpoint = Checkpoint(published)
        self._encoder = checkpoint.config["encoder_config"]
        checkpoint.require(checkpoint.front_end, front_end.SETTINGS)
        checkpoint.require(self._encoder, subsampling.SETTINGS | {"hidden_act": "silu"})

    def original(self, *, dequantised: bool) -> None:
        return None

    def vocabulary_size(self) -> int:
        return int(self._checkpoint.config["vocab_size"])

    def _add_encoder(self, net: Network) -> Value:
        frames, mask = front_end.add_front_end(net, self._encoder["num_mel_bins"])
        frames = subsampling.add_subsampling(net, frames, mask, self._checkpoint)
        return conformer.add_conformer(net, frames, self._checkpoint)


class TdtSource(_Source):
    def __init__(self, published: Published) -> None:
        super().__init__(published)
        blank = {"blank_token_id": self.vocabulary_size() - 1}
        self._checkpoint.require(published.config, _TRANSDUCER_SETTINGS | blank)

    def description(self) -> ModelDescription:
        writes_text = "." in self._vocabulary
        languages = languages_in(self._vocabulary)
        return ModelDescription(
            FRAME_RATE,
            transducer=True,
            piece_seconds=30,
            live_context_seconds=8,
            tail_seconds=0.4,
            languages=languages,
            drifts=bool(languages),
            writes_text=writes_text,
            always_punctuated=writes_text,
        )

    def graphs(self, new_network: Callable[[], Network]) -> Iterator[tuple[str, Network]]:
        add_start(net := new_network(), self._add_encoder(net), self._checkpoint)
        yield "encoder", net
        yield "step", build_step(new_network(), self._checkpoint)


class CtcSource(_Source):
    def __init__(self, published: Published) -> None:
        super().__init__(published)
        self._checkpoint.require(published.config, {"pad_token_id": self.vocabulary_size() - 1})

    def description(self) -> ModelDescription:
        return ModelDescription(FRAME_RATE, ctc_blank=self.vocabulary_size() - 1)

    def graphs(self, new_network: Callable[[], Network]) -> Iterator[tuple[str, Network]]:
        encoded = self._add_encoder(net := new_network())
        add_candidates(net, net.linear(encoded, self._checkpoint.linear("ctc_head")))
        yield "encoder", net


TDT = Family("parakeet-tdt", ["ParakeetForTDT"], TdtSource, ParakeetTdt)
CTC = Family("parakeet-ctc", ["ParakeetForCTC"], CtcSource, ParakeetCtc)
