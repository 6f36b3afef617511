"""Offline Paraformer, which hears a whole utterance at once."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from paraserve.arrays import Array, Doubles, Ints
from paraserve.jobs import Tokens, Utterance
from paraserve.models.family import Family, Published, Rebuilt, Traits
from paraserve.models.folder import ONE_GRAPH
from paraserve.models.paraformer import cif, timing
from paraserve.models.paraformer.decoder import Decoder
from paraserve.models.paraformer.encoding import Encoded, build_encoder, encode
from paraserve.models.paraformer.original import OriginalOffline
from paraserve.models.paraformer.predictor import Predictor, TimingHead, read_tail
from paraserve.models.sanm import Encoder
from paraserve.models.side_files import read_front_end
from paraserve.runtime import padding
from paraserve.runtime.layers import Network


class OfflineParaformer:
    def __init__(self, parts: Rebuilt) -> None:
        self.traits = parts.traits
        self._sessions = parts.sessions
        self._device = parts.device

    def run(self, batch: Sequence[Utterance]) -> list[Tokens]:
        stacking, clips = self.traits.stacking, [each.samples for each in batch]
        padded_rows = padding.bucket(stacking.count_rows(max(map(len, clips))), self._device)
        encoded = encode(self._sessions["encoder"], stacking, clips, [0] * len(clips), padded_rows)
        totals = cif.running_totals(encoded.weights)
        # The tail has no hidden state of its own, so it only changes the count.
        weights = totals[:, -1] + self.traits.tail
        counts = weights.astype(np.int64)

        token_rows = self._token_rows(counts, padded_rows)
        decoded = {rows: self._decode(encoded, totals, counts, rows) for rows in set(token_rows)}
        timed = any(each.word_times for each in batch)
        all_marks = self._marks(encoded, totals, weights) if timed else []
        results = []
        for item, (utterance, count) in enumerate(zip(batch, counts.tolist(), strict=True)):
            marks = all_marks[item] if utterance.word_times else np.empty(0)
            outputs = decoded[token_rows[item]]
            ids, scores = outputs["ids"][item, :count], outputs["scores"][item, :count]
            results.append(Tokens(ids, scores, marks * stacking.row_seconds, weights[item]))
        return results

    def _token_rows(self, counts: Ints, padded_rows: int) -> list[int]:
        """The decoder's length for each item."""
        if not self._device.bucketed:
            return [padding.bucket(int(counts.max()), self._device)] * len(counts)
        # Speech rarely fills half the rows. An item that does gets a longer run of the whole batch,
        # so what a neighbour says never changes an item's shapes.
        half = padded_rows // 2
        return [max(1, -(-int(count) // half)) * half for count in counts]

    def _decode(
        self, encoded: Encoded, totals: Doubles, counts: Ints, rows: int
    ) -> dict[str, Array]:
        feeds = {
            **encoded.feeds,
            **padding.describe_rows("tokens", counts, rows),
            "totals": totals.astype(np.float32)[:, None],
            "token_numbers": np.tile(
                np.arange(rows, dtype=np.float32)[:, None], (len(counts), 1, 1)
            ),
        }
        return self._sessions["decoder"].run(feeds)[0]

    def _marks(self, encoded: Encoded, totals: Doubles, weights: Doubles) -> list[Doubles]:
        """In rows, from the timing head if there is one."""
        if not (steps_a_row := self.traits.timing_steps_a_row):
            return cif.marks(totals, encoded.lengths, weights)
        step_counts = (encoded.lengths * steps_a_row).astype(np.int32)
        outputs, _ = self._sessions["timing"].run({**encoded.feeds, "step_counts": step_counts})
        return [
            timing.marks(outputs["weights"][:steps, item, 0], int(weights[item])) / steps_a_row
            for item, steps in enumerate(step_counts)
        ]


class OfflineSource:
    def __init__(self, published: Published) -> None:
        self._export = published.export
        self._front_end = read_front_end(published.folder.path, self._export.metadata)

    def original(self, *, dequantised: bool) -> OriginalOffline:
        return OriginalOffline(self._export.runnable(dequantised=dequantised), self._front_end)

    def traits(self) -> Traits:
        steps_a_row = self._parts[3].steps_a_row if self._parts[3] else 0
        return Traits(
            self._front_end.stacking,
            tail=read_tail(self._export),
            timing_steps_a_row=steps_a_row,
            exact_times=steps_a_row > 0,
        )

    def vocabulary_size(self) -> int:
        return int(self._parts[2].output.weight.shape[1])

    def graphs(self, new_network: Callable[[], Network]) -> Iterator[tuple[str, Network]]:
        encoder, predictor, decoder, timing_head = self._parts
        yield "encoder", build_encoder(new_network(), self._front_end, encoder, predictor)

        net = new_network()
        hidden = net.input("hidden", np.float32, "batch", "rows", encoder.width)
        tokens = net.input("tokens_mask", np.bool_, "batch", "tokens", 1)
        embeddings, _ = cif.add_embeddings(net, hidden)
        rows = net.rows_input("rows")
        decoder.add(
            net, embeddings, hidden, rows, lambda memory, x: memory.add(net, net.keep(x, tokens))
        )
        yield "decoder", net

        if timing_head:
            net = new_network()
            hidden = net.input("hidden", np.float32, "batch", "rows", encoder.width)
            step_counts = net.input("step_counts", np.int32, "batch")
            net.output("weights", timing_head.add(net, hidden, step_counts))
            yield "timing", net

    @cached_property
    def _parts(self) -> tuple[Encoder, Predictor, Decoder, TimingHead | None]:
        export = self._export
        return (
            Encoder.read(export),
            Predictor.read(export, "predictor/"),
            Decoder.read(export, causal=False),
            TimingHead.read(export) if len(export.output_names) == 4 else None,
        )


def _matches(published: Published) -> bool:
    return len(published.export.input_names) == 2 and len(published.export.output_names) in {2, 4}


FAMILY = Family("paraformer", ONE_GRAPH, _matches, OfflineSource, OfflineParaformer)
