"""Runs Parakeet, with either head."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from paraserve import ctc
from paraserve.arrays import Array, Ints
from paraserve.jobs import Tokens, Utterance
from paraserve.models.candidates import add_candidates, split_candidates
from paraserve.models.checkpoint import Checkpoint, saved_as
from paraserve.models.family import Family, Published, Rebuilt, Traits
from paraserve.models.folder import TRANSFORMERS
from paraserve.models.parakeet import conformer, decoding, front_end, subsampling
from paraserve.models.parakeet.beam import Beam
from paraserve.models.parakeet.front_end import ROWS
from paraserve.models.parakeet.step import add_start, build_step
from paraserve.runtime import padding
from paraserve.runtime.device import Device
from paraserve.runtime.graph import Value
from paraserve.runtime.layers import Network
from paraserve.text import scripts
from paraserve.text.hotwords import pieces_of

_DURATIONS = [0, 1, 2, 3, 4]
_TRANSDUCER_SETTINGS = {
    "durations": _DURATIONS,
    "hidden_act": "relu",
    "max_symbols_per_step": decoding.MOST_TOKENS_A_ROW,
}


class ParakeetTdt:
    def __init__(self, parts: Rebuilt) -> None:
        self.traits = parts.traits
        self._parts = parts
        blank = len(parts.vocabulary) - 1
        self._decoder = decoding.Decoder(parts.sessions["step"], blank, np.array(_DURATIONS))

    def run(self, batch: Sequence[Utterance]) -> list[Tokens]:
        feeds, lengths, rows = _lay_out(batch, self._parts.device)
        beams = [Beam(self._pieces, each.phrases) if each.phrases else None for each in batch]
        feeds["hypotheses"] = np.zeros(decoding.count_hypotheses(beams).sum(), np.int64)
        _, start = self._parts.sessions["encoder"].run(feeds, keep=("encoded", "state"))
        allowed = np.array([scripts.of_languages(each.languages) for each in batch])
        return self._decoder.decode(start, lengths, rows, allowed, beams)

    @cached_property
    def _pieces(self) -> list[str]:
        return [*pieces_of(self._parts.vocabulary[:-1]), ""]


class ParakeetCtc:
    def __init__(self, parts: Rebuilt) -> None:
        self.traits = parts.traits
        self._parts = parts

    def run(self, batch: Sequence[Utterance]) -> list[Tokens]:
        feeds, lengths, _ = _lay_out(batch, self._parts.device)
        outputs, _ = self._parts.sessions["encoder"].run(feeds)
        rows = [Tokens(*each, np.empty(0)) for each in split_candidates(outputs, lengths)]
        return ctc.as_asked(batch, rows, len(self._parts.vocabulary) - 1, ROWS.row_seconds)


def _lay_out(batch: Sequence[Utterance], device: Device) -> tuple[dict[str, Array], Ints, int]:
    """The encoder's feeds, each item's rows, and the rows that all are padded to."""
    lengths = np.array([ROWS.count_rows(len(each.samples)) for each in batch])
    rows = padding.bucket(int(lengths.max()), device)
    feeds = front_end.feeds([each.samples for each in batch], rows)
    return feeds | conformer.feeds(lengths, rows), lengths, rows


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
        rows = subsampling.add_subsampling(net, frames, mask, self._checkpoint)
        return conformer.add_conformer(net, rows, self._checkpoint)


class TdtSource(_Source):
    def __init__(self, published: Published) -> None:
        super().__init__(published)
        blank = {"blank_token_id": self.vocabulary_size() - 1}
        self._checkpoint.require(published.config, _TRANSDUCER_SETTINGS | blank)

    def traits(self) -> Traits:
        writes_text = "." in self._vocabulary
        return Traits(
            ROWS,
            transducer=True,
            languages=scripts.languages_in(self._vocabulary),
            written_numbers=writes_text,
            always_punctuated=writes_text,
        )

    def graphs(self, new_network: Callable[[], Network]) -> Iterator[tuple[str, Network]]:
        add_start(net := new_network(), self._add_encoder(net), self._checkpoint)
        yield "encoder", net
        penalties = np.where(scripts.allowed_tokens(self._vocabulary), 0, -1e4).astype(np.float32)
        yield "step", build_step(new_network(), self._checkpoint, penalties)


class CtcSource(_Source):
    def __init__(self, published: Published) -> None:
        super().__init__(published)
        self._checkpoint.require(published.config, {"pad_token_id": self.vocabulary_size() - 1})

    def traits(self) -> Traits:
        return Traits(ROWS, ctc_blank=self.vocabulary_size() - 1)

    def graphs(self, new_network: Callable[[], Network]) -> Iterator[tuple[str, Network]]:
        encoded = self._add_encoder(net := new_network())
        add_candidates(net, net.linear(encoded, self._checkpoint.linear("ctc_head")))
        yield "encoder", net


TDT = Family("parakeet-tdt", TRANSFORMERS, saved_as("ParakeetForTDT"), TdtSource, ParakeetTdt)
CTC = Family("parakeet-ctc", TRANSFORMERS, saved_as("ParakeetForCTC"), CtcSource, ParakeetCtc)
