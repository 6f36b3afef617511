"""A streaming Paraformer as one graph, from a batch of windows to their tokens.

The encoder has no state. What a stream carries is the token that CIF has begun, with its weight,
and the last inputs of each decoder layer's FSMN filter. The graph updates these in place.

Each input and output costs a copy and a wait, so the small ones are packed together. The input
`table` has a row for each frame: COLUMNS, then the frame's mel frames. The output `candidates`
has each token's ids, then their scores. `totals` has CIF's running totals, the last with the tail,
then the count of tokens.
"""

import numpy as np

from paraserve.messages.windows import CENTRE_FRAMES
from paraserve.models.candidates import best_candidates
from paraserve.models.features import FrontEnd, add_features, add_positions
from paraserve.models.paraformer import cif
from paraserve.models.paraformer.decoder import Decoder
from paraserve.models.paraformer.predictor import Predictor
from paraserve.models.sanm import Encoder, Fsmn
from paraserve.runtime import padding
from paraserve.runtime.graph import Value
from paraserve.runtime.layers import Network, Rows

COLUMNS = ("position", "real", "centre", "length", "item", "slot", "continuing", "last")
"""All but the first three are the same in each row of an item."""


class StreamingGraph:
    def __init__(self, net: Network, front_end: FrontEnd) -> None:
        self._net, self._front_end = net, front_end
        width = len(COLUMNS) + front_end.frame_rate.window
        self._table = net.input("table", np.int64, "batch", "frames", width)
        self._first_rows = net.slice(self._table, 1, 0, 1)
        self._continuing = net.cast(self._by_item("continuing"), np.bool_)

    def build(self, encoder: Encoder, predictor: Predictor, decoder: Decoder, tail: float) -> None:
        net, front_end = self._net, self._front_end
        lengths = net.op("Reshape", self._by_item("length"), [-1])
        frames = Rows(net.cast(_column(net, self._table, "real"), np.bool_), lengths)
        x = add_features(net, front_end, net.slice(self._table, 2, len(COLUMNS)))
        positions = net.cast(_column(net, self._table, "position"), np.float32)
        x = add_positions(net, x, front_end.width, encoder.width, positions)
        hidden = encoder.add(net, x, frames)

        most = int(CENTRE_FRAMES * predictor.weigher.most + tail) + 1
        totals, count = self._add_counting(predictor.add(net, hidden, frames), tail, most)
        numbers, padded_tokens = self._add_token_numbers(count, most)
        # One more token than the decoder sees: the one that is begun and carried over.
        numbers = net.op("Concat", numbers, net.cast(count, np.float32), axis=1)
        embeddings = cif.add_embeddings(net, hidden, net.cast(totals, np.float32), numbers)
        (is_first,) = net.ops("Less", [numbers, np.float32(1)], [np.bool_])

        pool = net.input("pool", np.float32, "pool_size", encoder.width)
        layers, history = len(decoder.layers), decoder.layers[0].fsmn.taps_before
        size = 1 + layers * history
        first_row = net.math("Mul", self._by_item("slot"), size)

        def read(rows: range) -> Value:
            return net.keep(net.op("Gather", pool, self._rows(first_row, rows)), self._continuing)

        # On CUDA, a split into unequal parts would copy its tables from the host.
        begun, histories = read(range(1)), net.split(read(range(1, size)), layers, axis=1)
        embeddings = net.op("Add", embeddings, net.keep(begun, is_first))
        new_state = [net.slice(embeddings, 1, -1)]

        first = net.op("Mul", self._by_item("item"), net.math("Add", padded_tokens, history))
        newest_rows = self._rows(net.op("Add", first, net.cast(count, np.int64)), range(history))

        def remember(fsmn: Fsmn, x: Value) -> Value:
            # The filter looks only backwards, so padding after an item's tokens needs no mask.
            extended = net.op("Concat", net.cast(histories.pop(0), x.dtype), x, axis=1)
            flat = net.op("Reshape", extended, [-1, encoder.width])
            new_state.append(net.widen(net.op("Gather", flat, newest_rows)))
            return net.depthwise(extended, fsmn.kernel, 0, 0)

        logits = decoder.add(net, net.slice(embeddings, 1, 0, -1), hidden, frames, remember)
        ids, scores = best_candidates(net, logits)
        net.output("candidates", net.op("Concat", net.cast(ids, np.float32), scores, axis=2))
        targets = net.op("Unsqueeze", self._rows(first_row, range(size)), [2])
        updates = net.op("Concat", *new_state, axis=1)
        net.output("new_pool", net.op("ScatterND", pool, targets, updates))

    def _add_counting(self, weights: Value, tail: float, most: int) -> tuple[Value, Value]:
        """CIF's running totals over the centre frames, in float64, and the one count of tokens."""
        net, slots = self._net, self._by_item("slot")
        pool = net.input("carried_weights", np.float64, "slots", 1)
        carried = net.keep(net.op("Gather", pool, net.op("Squeeze", slots, [2])), self._continuing)
        weights = net.keep(weights, net.cast(_column(net, self._table, "centre"), np.bool_))
        steps = net.op("Concat", carried, net.cast(weights, np.float64), axis=1)
        totals = net.op("Reshape", net.op("CumSum", steps, np.int64(1)), [0, 1, -1])
        added = net.math("Mul", net.cast(self._by_item("last"), np.float64), tail)
        weight = net.op("Add", net.slice(totals, 2, -1), added)
        # A weight that is no number must not become an index, which would fail the whole batch.
        (sound,) = net.ops("Less", [weight, np.float64(most + 1)], [np.bool_])
        operands = sound, net.op("Floor", weight), np.float64(most)
        (count,) = net.ops("Where", operands, [np.float64])
        net.output("totals", net.op("Concat", totals, weight, count, axis=2))
        left = net.op("Sub", weight, count)
        net.output("new_carried_weights", net.op("ScatterND", pool, slots, left))
        return totals, count

    def _add_token_numbers(self, count: Value, most: int) -> tuple[Value, Value]:
        """0, 1, 2... for each item, and how many. A CPU computes only as many as it needs."""
        net = self._net
        zeros = net.math("Mul", net.cast(count, np.float32), 0)
        numbers = net.math("Add", zeros, np.arange(most)[:, None])
        if net.device.bucketed:
            return numbers, net.math("Add", net.cast(zeros, np.int64), most)
        largest = net.op("ReduceMax", net.cast(count, np.int64), [1, 2, 0], keepdims=0)
        padded = net.math("Max", net.op("Reshape", largest, [1]), padding.FEWEST_ROWS)
        return net.op("Slice", numbers, [0], padded, [1]), padded

    def _by_item(self, name: str) -> Value:
        """[batch, 1, 1]"""
        return _column(self._net, self._first_rows, name)

    def _rows(self, first: Value, offsets: range) -> Value:
        """[batch, offsets]"""
        return self._net.math("Add", self._net.op("Squeeze", first, [2]), np.array(offsets))


def _column(net: Network, table: Value, name: str) -> Value:
    return net.slice(table, 2, COLUMNS.index(name), COLUMNS.index(name) + 1)
