"""Streaming Paraformer, which hears one window at a time.

Its encoder has no state. What a stream carries is the token that CIF has begun, and the last inputs
of each decoder layer's memory filter.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from paraserve.arrays import Doubles
from paraserve.errors import InferenceError, SetupError
from paraserve.jobs import Chunk, Tokens
from paraserve.models.export import Export
from paraserve.models.family import Family, Published, Rebuilt, Traits
from paraserve.models.folder import TWO_GRAPHS
from paraserve.models.paraformer import cif
from paraserve.models.paraformer.decoder import Decoder
from paraserve.models.paraformer.encoding import build_encoder, encode
from paraserve.models.paraformer.original import OriginalStreaming
from paraserve.models.paraformer.predictor import Predictor
from paraserve.models.sanm import Encoder, Memory
from paraserve.models.side_files import read_config, read_front_end
from paraserve.runtime import padding
from paraserve.runtime.graph import Value
from paraserve.runtime.layers import Network
from paraserve.runtime.session import Resident, upload
from paraserve.windows import CENTRE_ROWS, FIRST_ROW, LEFT_ROWS, WINDOW_ROWS

_PUBLISHED_TAIL = 0.45


@dataclass(frozen=True)
class Pool:
    carried_weights: Doubles
    rows: Resident
    """Each slot's rows in turn: the begun token, then each layer's history."""


class StreamingParaformer:
    def __init__(self, parts: Rebuilt) -> None:
        self.traits = parts.traits
        self._sessions = parts.sessions
        self._device = parts.device
        layers, self._history_rows, self._width = parts.traits.state_shape
        self._slot_rows = 1 + layers * self._history_rows

    def new_pool(self, slots: int) -> Pool:
        rows = np.zeros((slots * self._slot_rows, self._width), np.float32)
        try:
            return Pool(np.zeros(slots), upload(rows, self._device))
        except InferenceError as error:
            raise SetupError(
                f"The GPU has no room for the streams' {rows.nbytes >> 20} MB of state; lower"
                f" --max-streams, or raise --gpu-memory-mb ({error})."
            ) from error

    def run(self, batch: Sequence[Chunk], pool: Pool, slots: Sequence[int]) -> list[Tokens]:
        stacking, slot_index = self.traits.stacking, np.array(slots)
        first_rows = [chunk.first_row for chunk in batch]
        excerpts = [chunk.samples for chunk in batch]
        rows = WINDOW_ROWS if self._device.bucketed else max(map(self._count_rows, batch))
        encoded = encode(self._sessions["encoder"], stacking, excerpts, first_rows, rows)
        continuing = np.array(first_rows) != FIRST_ROW
        carried = np.where(continuing, pool.carried_weights[slot_index], 0)
        totals = cif.centre_totals(encoded.weights, carried)
        weights = totals[:, -1] + self.traits.tail * np.array([chunk.last for chunk in batch])
        counts = weights.astype(np.int64)

        most = max(int(counts.max()), CENTRE_ROWS + 1 if self._device.bucketed else 0)
        token_rows = most if self._device.bucketed else padding.bucket(most, self._device)
        # One more token than the decoder sees: the one that is begun and carried over.
        numbers = np.tile(np.arange(token_rows + 1, dtype=np.float32), (len(batch), 1))
        numbers[:, -1] = counts
        newest = counts + (self._history_rows + token_rows) * np.arange(len(batch))
        feeds = {
            **encoded.feeds,
            "totals": totals.astype(np.float32)[:, None],
            "token_numbers": numbers[..., None],
            "pool": pool.rows,
            "pool_rows": slot_index[:, None] * self._slot_rows + np.arange(self._slot_rows),
            "continuing": continuing[:, None, None],
            "newest_rows": newest[:, None] + np.arange(self._history_rows),
        }
        outputs, _ = self._sessions["decoder"].run(feeds, into={"new_pool": pool.rows})
        pool.carried_weights[slot_index] = weights - counts

        marks = cif.marks(totals, np.minimum(encoded.lengths, LEFT_ROWS + CENTRE_ROWS), weights)
        return [
            Tokens(
                outputs["ids"][item, :count],
                outputs["scores"][item, :count],
                (marks[item] + first_rows[item]) * stacking.row_seconds,
                weights[item] - carried[item],
            )
            for item, count in enumerate(counts.tolist())
        ]

    def _count_rows(self, chunk: Chunk) -> int:
        """A sentence's last windows are cut short."""
        stacking = self.traits.stacking
        end = stacking.first_sample(chunk.first_row) + len(chunk.samples)
        return min(WINDOW_ROWS, stacking.count_rows(end) - chunk.first_row)


class StreamingSource:
    def __init__(self, published: Published) -> None:
        folder = published.folder
        self._encoder, self._decoder = published.export, Export(folder.weights[1])
        if len(self._decoder.input_names) < 5:
            raise SetupError(f"{folder.weights[1]} is not a streaming Paraformer's decoder.")
        self._front_end = read_front_end(folder.path, self._encoder.metadata)
        predictor = read_config(folder.path).get("predictor_conf") or {}
        self._tail = float(predictor.get("tail_threshold", _PUBLISHED_TAIL))

    def original(self, *, dequantised: bool) -> OriginalStreaming:
        encoder, decoder = (
            each.runnable(dequantised=dequantised) for each in (self._encoder, self._decoder)
        )
        return OriginalStreaming(encoder, decoder, self._front_end, self._tail)

    def traits(self) -> Traits:
        encoder, _, decoder = self._parts
        shape = len(decoder.layers), decoder.layers[0].memory.rows_before, encoder.width
        return Traits(self._front_end.stacking, streaming=True, tail=self._tail, state_shape=shape)

    def vocabulary_size(self) -> int:
        return int(self._parts[2].output.weight.shape[1])

    def graphs(self, new_network: Callable[[], Network]) -> Iterator[tuple[str, Network]]:
        encoder, predictor, decoder = self._parts
        yield "encoder", build_encoder(new_network(), self._front_end, encoder, predictor)
        yield "decoder", _build_decoder(new_network(), decoder, encoder.width)

    @cached_property
    def _parts(self) -> tuple[Encoder, Predictor, Decoder]:
        prefix = "" if self._encoder.has("cif_conv1d") else "predictor/"
        return (
            Encoder.read(self._encoder),
            Predictor.read(self._encoder, prefix),
            Decoder.read(self._decoder, causal=True),
        )


def _build_decoder(net: Network, decoder: Decoder, width: int) -> Network:
    hidden = net.input("hidden", np.float32, "batch", "rows", width)
    pool = net.input("pool", np.float32, "pool_size", width)
    pool_rows = net.input("pool_rows", np.int64, "batch", "slot_size")
    newest_rows = net.input("newest_rows", np.int64, "batch", "history")
    continuing = net.input("continuing", np.bool_, "batch", 1, 1)
    state = net.keep(net.op("Gather", pool, pool_rows), continuing)
    sizes = [1, *(layer.memory.rows_before for layer in decoder.layers)]
    begun, *histories = net.ops("Split", [state, sizes], [np.float32] * len(sizes), axis=1)

    embeddings, numbers = cif.add_embeddings(net, hidden)
    (is_first,) = net.ops("Less", [numbers, np.float32(1)], [np.bool_])
    embeddings = net.op("Add", embeddings, net.keep(begun, is_first))
    new_state = [net.slice(embeddings, 1, -1)]

    def remember(memory: Memory, x: Value) -> Value:
        # The filter looks only backwards, so padding after an item's tokens needs no mask.
        extended = net.op("Concat", net.cast(histories.pop(0), x.dtype), x, axis=1)
        flat = net.op("Reshape", extended, [-1, width])
        new_state.append(net.widen(net.op("Gather", flat, newest_rows)))
        return net.depthwise(extended, memory.kernel, 0, 0)

    decoder.add(net, net.slice(embeddings, 1, 0, -1), hidden, net.rows_input("rows"), remember)
    targets = net.op("Unsqueeze", pool_rows, [2])
    net.output("new_pool", net.op("ScatterND", pool, targets, net.op("Concat", *new_state, axis=1)))
    return net


def _matches(published: Published) -> bool:
    return len(published.export.output_names) == 3


FAMILY = Family("streaming-paraformer", TWO_GRAPHS, _matches, StreamingSource, StreamingParaformer)
