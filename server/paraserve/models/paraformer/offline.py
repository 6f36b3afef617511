"""Offline Paraformer, which takes a whole utterance at once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from paraserve.messages.arrays import Array, Doubles, Floats, Ints
from paraserve.messages.description import ModelDescription
from paraserve.messages.jobs import Tokens, Utterance
from paraserve.models.candidates import add_candidates
from paraserve.models.family import Family, Rebuilt
from paraserve.models.features import add_features, add_positions, feature_feeds
from paraserve.models.paraformer import cif, timing
from paraserve.models.paraformer.decoder import Decoder
from paraserve.models.paraformer.original import OriginalOffline
from paraserve.models.paraformer.predictor import Predictor, TimingHead
from paraserve.models.published import Published
from paraserve.models.sanm import Encoder
from paraserve.runtime import padding
from paraserve.runtime.layers import Network
from paraserve.runtime.session import Resident

_NOTES = {
    f"{kind}Paraformer": f"{name} run as its backbone, with Paraserve's own hotword search"
    for kind, name in (("Seaco", "a SeACo Paraformer"), ("Contextual", "a contextual Paraformer"))
}


@dataclass(frozen=True)
class Encoded:
    feeds: dict[str, Array | Resident]
    """The hidden states and their lengths, for the graphs that follow."""
    lengths: Ints
    weights: Floats
    """[batch, frames], zero past each length."""


class OfflineParaformer:
    def __init__(self, parts: Rebuilt) -> None:
        self.description = parts.description
        self._sessions = parts.sessions
        self._device = parts.device

    def run(self, batch: Sequence[Utterance]) -> list[Tokens]:
        frame_rate, clips = self.description.frame_rate, [each.samples for each in batch]
        padded_frames = padding.bucket(frame_rate.count_frames(max(map(len, clips))), self._device)
        encoded = self._encode(clips, padded_frames)
        totals = cif.running_totals(encoded.weights)
        # The tail has no hidden state of its own, so it only changes the count.
        weights = totals[:, -1] + self.description.tail
        counts = weights.astype(np.int64)

        padded_tokens = self._padded_tokens(counts, padded_frames)
        decoded = {
            frames: self._decode(encoded, totals, counts, frames) for frames in set(padded_tokens)
        }
        timed = any(each.word_times for each in batch)
        all_times = self._token_times(encoded, totals, weights) if timed else []
        results = []
        for item, (utterance, count) in enumerate(zip(batch, counts.tolist(), strict=True)):
            token_times = all_times[item] if utterance.word_times else np.empty(0)
            outputs = decoded[padded_tokens[item]]
            ids, scores = outputs["ids"][item, :count], outputs["scores"][item, :count]
            results.append(Tokens(ids, scores, token_times, weights[item]))
        return results

    def _encode(self, clips: Sequence[Floats], padded_frames: int) -> Encoded:
        frame_rate = self.description.frame_rate
        feeds, lengths = feature_feeds(frame_rate, clips, padded_frames, self._device)
        frames = padding.describe_rows("frames", lengths, padded_frames)
        outputs, resident = self._sessions["encoder"].run(feeds | frames, keep=("hidden",))
        return Encoded({**frames, **resident}, lengths, outputs["weights"][..., 0])

    def _padded_tokens(self, counts: Ints, padded_frames: int) -> list[int]:
        """The decoder's length for each item."""
        if not self._device.bucketed:
            return [padding.bucket(int(counts.max()), self._device)] * len(counts)
        # Speech rarely has a token for every second frame. If an item does, the whole batch runs
        # again at a greater length, so that what a neighbour says never changes an item's shapes.
        half = padded_frames // 2
        return [max(1, -(-int(count) // half)) * half for count in counts]

    def _decode(
        self, encoded: Encoded, totals: Doubles, counts: Ints, frames: int
    ) -> dict[str, Array]:
        feeds = {
            **encoded.feeds,
            **padding.describe_rows("tokens", counts, frames),
            "totals": totals.astype(np.float32)[:, None],
            "token_numbers": np.tile(
                np.arange(frames, dtype=np.float32)[:, None], (len(counts), 1, 1)
            ),
        }
        return self._sessions["decoder"].run(feeds)[0]

    def _token_times(self, encoded: Encoded, totals: Doubles, weights: Doubles) -> list[Doubles]:
        """From the timing head if there is one."""
        seconds = self.description.frame_rate.frame_seconds
        if not (steps_a_frame := self.description.timing_steps_a_frame):
            return cif.token_times(totals, encoded.lengths, weights, 0 * encoded.lengths, seconds)
        step_counts = (encoded.lengths * steps_a_frame).astype(np.int32)
        outputs, _ = self._sessions["timing"].run({**encoded.feeds, "step_counts": step_counts})
        return [
            timing.token_times(outputs["weights"][:steps, item, 0], int(weights[item]))
            / steps_a_frame
            * seconds
            for item, steps in enumerate(step_counts)
        ]


class OfflineSource:
    def __init__(self, published: Published) -> None:
        self._published, self._front_end = published, published.front_end
        self._note = _NOTES.get(published.architecture, "")

    def original(self, *, dequantised: bool) -> OriginalOffline | None:
        if self._note or not (exports := self._published.exports):
            return None
        return OriginalOffline(exports[0].runnable(dequantised=dequantised), self._front_end)

    def description(self) -> ModelDescription:
        steps_a_frame = self._parts[3].steps_a_frame if self._parts[3] else 0
        return ModelDescription(
            self._front_end.frame_rate,
            tail=self._published.weights.setting("predictor.tail_threshold"),
            timing_steps_a_frame=steps_a_frame,
            exact_times=steps_a_frame > 0,
            note=self._note,
        )

    def vocabulary_size(self) -> int:
        return int(self._parts[2].output.weight.shape[1])

    def graphs(self, new_network: Callable[[], Network]) -> Iterator[tuple[str, Network]]:
        encoder, predictor, decoder, timing_head = self._parts
        net = new_network()
        features, frames = add_features(net, self._front_end), net.rows_input("frames")
        features = add_positions(net, features, self._front_end.width, encoder.width)
        hidden = encoder.add(net, features, frames)
        net.output("weights", predictor.add(net, hidden, frames))
        net.output("hidden", hidden)
        yield "encoder", net

        net = new_network()
        hidden = net.input("hidden", np.float32, "batch", "frames", encoder.width)
        tokens = net.input("tokens_mask", np.bool_, "batch", "tokens", 1)
        totals = net.input("totals", np.float32, "batch", 1, "edges")
        numbers = net.input("token_numbers", np.float32, "batch", "numbers", 1)
        embeddings = cif.add_embeddings(net, hidden, totals, numbers)
        frames = net.rows_input("frames")
        logits = decoder.add(
            net, embeddings, hidden, frames, lambda fsmn, x: fsmn.add(net, net.keep(x, tokens))
        )
        add_candidates(net, logits)
        yield "decoder", net

        if timing_head:
            net = new_network()
            hidden = net.input("hidden", np.float32, "batch", "frames", encoder.width)
            step_counts = net.input("step_counts", np.int32, "batch")
            net.output("weights", timing_head.add(net, hidden, step_counts))
            yield "timing", net

    @cached_property
    def _parts(self) -> tuple[Encoder, Predictor, Decoder, TimingHead | None]:
        weights = self._published.weights
        return (
            Encoder.read(weights),
            Predictor.read(weights),
            Decoder.read(weights, causal=False),
            TimingHead.read(weights) if "predictor.upsample_cnn.weight" in weights else None,
        )


FAMILY = Family(
    "paraformer", ["Paraformer", "BiCifParaformer", *_NOTES], OfflineSource, OfflineParaformer
)
