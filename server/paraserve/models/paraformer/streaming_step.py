"""Streaming Paraformer, which takes one window at a time.

Its encoder has no state. What a stream carries is the token that CIF has begun, and the last inputs
of each decoder layer's FSMN filter.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from paraserve.errors import InferenceError, SetupError, StateLostError
from paraserve.messages.arrays import Doubles
from paraserve.messages.jobs import Chunk, Tokens
from paraserve.messages.windows import CENTRE_FRAMES, FIRST_FRAME, LEFT_FRAMES, WINDOW_FRAMES
from paraserve.models.family import Rebuilt
from paraserve.models.features import FrontEnd
from paraserve.models.paraformer import cif
from paraserve.models.paraformer.decoder import Decoder
from paraserve.models.paraformer.encoding import build_encoder, encode
from paraserve.models.paraformer.predictor import Predictor
from paraserve.models.sanm import Encoder, Fsmn
from paraserve.runtime import padding
from paraserve.runtime.graph import Value
from paraserve.runtime.layers import Network
from paraserve.runtime.session import Resident, upload


@dataclass(frozen=True)
class Pool:
    carried_weights: Doubles
    rows: Resident
    """Each slot's rows in turn: the begun token, then each layer's history."""


class StreamingParaformer:
    def __init__(self, parts: Rebuilt) -> None:
        self.description = parts.description
        self._sessions = parts.sessions
        self._device = parts.device
        layers, self._history_rows, self._width = parts.description.state_shape
        self._slot_rows = 1 + layers * self._history_rows

    def new_pool(self, slots: int) -> Pool:
        rows = np.zeros((slots * self._slot_rows, self._width), np.float32)
        try:
            return Pool(np.zeros(slots), upload(rows, self._device))
        except InferenceError as error:
            raise SetupError(
                f"The GPU has no room for the streams' {rows.nbytes >> 20} MB of state; lower"
                f" --max-streams, or raise --gpu-fsmn-mb ({error})."
            ) from error

    def run(self, batch: Sequence[Chunk], pool: Pool, slots: Sequence[int]) -> list[Tokens]:
        frame_rate, slot_index = self.description.frame_rate, np.array(slots)
        first_frames = [chunk.first_frame for chunk in batch]
        excerpts = [chunk.samples for chunk in batch]
        frames = WINDOW_FRAMES if self._device.bucketed else max(map(self._count_frames, batch))
        encoded = encode(self._sessions["encoder"], frame_rate, excerpts, first_frames, frames)
        continuing = np.array(first_frames) != FIRST_FRAME
        carried = np.where(continuing, pool.carried_weights[slot_index], 0)
        totals = cif.centre_totals(encoded.weights, carried)
        weights = totals[:, -1] + self.description.tail * np.array([chunk.last for chunk in batch])
        counts = weights.astype(np.int64)

        most = max(int(counts.max()), CENTRE_FRAMES + 1 if self._device.bucketed else 0)
        padded_tokens = most if self._device.bucketed else padding.bucket(most, self._device)
        # One more token than the decoder sees: the one that is begun and carried over.
        numbers = np.tile(np.arange(padded_tokens + 1, dtype=np.float32), (len(batch), 1))
        numbers[:, -1] = counts
        newest = counts + (self._history_rows + padded_tokens) * np.arange(len(batch))
        feeds = {
            **encoded.feeds,
            "totals": totals.astype(np.float32)[:, None],
            "token_numbers": numbers[..., None],
            "pool": pool.rows,
            "pool_rows": slot_index[:, None] * self._slot_rows + np.arange(self._slot_rows),
            "continuing": continuing[:, None, None],
            "newest_rows": newest[:, None] + np.arange(self._history_rows),
        }
        try:
            outputs, _ = self._sessions["decoder"].run(feeds, into={"new_pool": pool.rows})
            pool.carried_weights[slot_index] = weights - counts

            token_times = cif.token_times(
                totals, np.minimum(encoded.lengths, LEFT_FRAMES + CENTRE_FRAMES), weights
            )
            return [
                Tokens(
                    outputs["ids"][item, :count],
                    outputs["scores"][item, :count],
                    (token_times[item] + first_frames[item]) * frame_rate.frame_seconds,
                    weights[item] - carried[item],
                )
                for item, count in enumerate(counts.tolist())
            ]
        except Exception as error:
            raise StateLostError(f"The stream cannot go on: {error}") from error

    def _count_frames(self, chunk: Chunk) -> int:
        """A sentence's last windows are cut short."""
        frame_rate = self.description.frame_rate
        end = frame_rate.first_sample(chunk.first_frame) + len(chunk.samples)
        return min(WINDOW_FRAMES, frame_rate.count_frames(end) - chunk.first_frame)


def build_graphs(
    new_network: Callable[[], Network],
    front_end: FrontEnd,
    parts: tuple[Encoder, Predictor, Decoder],
    tail: float,
) -> Iterator[tuple[str, Network]]:
    encoder, predictor, decoder = parts
    yield "encoder", build_encoder(new_network(), front_end, encoder, predictor)
    yield "decoder", _build_decoder(new_network(), decoder, encoder.width)


def _build_decoder(net: Network, decoder: Decoder, width: int) -> Network:
    hidden = net.input("hidden", np.float32, "batch", "frames", width)
    pool = net.input("pool", np.float32, "pool_size", width)
    pool_rows = net.input("pool_rows", np.int64, "batch", "slot_size")
    newest_rows = net.input("newest_rows", np.int64, "batch", "history")
    continuing = net.input("continuing", np.bool_, "batch", 1, 1)
    state = net.keep(net.op("Gather", pool, pool_rows), continuing)
    sizes = [1, *(layer.fsmn.taps_before for layer in decoder.layers)]
    begun, *histories = net.ops("Split", [state, sizes], [np.float32] * len(sizes), axis=1)

    embeddings, numbers = cif.add_embeddings(net, hidden)
    (is_first,) = net.ops("Less", [numbers, np.float32(1)], [np.bool_])
    embeddings = net.op("Add", embeddings, net.keep(begun, is_first))
    new_state = [net.slice(embeddings, 1, -1)]

    def remember(fsmn: Fsmn, x: Value) -> Value:
        # The filter looks only backwards, so padding after an item's tokens needs no mask.
        extended = net.op("Concat", net.cast(histories.pop(0), x.dtype), x, axis=1)
        flat = net.op("Reshape", extended, [-1, width])
        new_state.append(net.widen(net.op("Gather", flat, newest_rows)))
        return net.depthwise(extended, fsmn.kernel, 0, 0)

    decoder.add(net, net.slice(embeddings, 1, 0, -1), hidden, net.rows_input("frames"), remember)
    targets = net.op("Unsqueeze", pool_rows, [2])
    net.output("new_pool", net.op("ScatterND", pool, targets, net.op("Concat", *new_state, axis=1)))
    return net
