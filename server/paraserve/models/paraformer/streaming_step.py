"""One step of a streaming Paraformer: a batch of windows into its graph, and their tokens out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paraserve.errors import InferenceError, SetupError, StateLostError
from paraserve.messages.arrays import Array, Doubles, Floats, Ints
from paraserve.messages.jobs import CANDIDATES, Chunk, Tokens
from paraserve.messages.windows import CENTRE_FRAMES, FIRST_FRAME, LEFT_FRAMES, WINDOW_FRAMES
from paraserve.models.family import Rebuilt
from paraserve.models.features import feature_feeds
from paraserve.models.paraformer import cif
from paraserve.models.paraformer.streaming_graph import COLUMNS
from paraserve.runtime.session import Resident, upload

_CENTRE_END = LEFT_FRAMES + CENTRE_FRAMES


@dataclass(frozen=True)
class Pool:
    carried_weights: Resident
    rows: Resident
    """Each slot's rows in turn: the begun token, then each layer's history."""


class StreamingParaformer:
    def __init__(self, parts: Rebuilt) -> None:
        self.description = parts.description
        self._session = parts.sessions["step"]
        self._device = parts.device

    def new_pool(self, slots: int) -> Pool:
        layers, history_rows, width = self.description.state_shape
        rows = np.zeros((slots * (1 + layers * history_rows), width), np.float32)
        try:
            return Pool(upload(np.zeros((slots, 1)), self._device), upload(rows, self._device))
        except InferenceError as error:
            raise SetupError(
                f"The GPU has no room for the streams' {rows.nbytes >> 20} MB of state; lower"
                f" --max-streams, or raise --gpu-memory-mb ({error})."
            ) from error

    def run(self, batch: Sequence[Chunk], pool: Pool, slots: Sequence[int]) -> list[Tokens]:
        first_frames = np.array([chunk.first_frame for chunk in batch])
        samples, table, lengths = self._lay_out(batch, first_frames, slots)
        state = {"carried_weights": pool.carried_weights, "pool": pool.rows}
        try:
            outputs, _ = self._session.run(
                {"samples": samples, "table": table, **state},
                into={f"new_{name}": tensor for name, tensor in state.items()},
            )
            return self._tokens(
                outputs["candidates"], outputs["totals"][:, 0], first_frames, lengths
            )
        except Exception as error:
            raise StateLostError(f"The stream cannot go on: {error}") from error

    def _lay_out(
        self, batch: Sequence[Chunk], first_frames: Ints, slots: Sequence[int]
    ) -> tuple[Array, Ints, Ints]:
        frames = WINDOW_FRAMES if self._device.bucketed else max(map(self._count_frames, batch))
        excerpts, rate = [chunk.samples for chunk in batch], self.description.frame_rate
        feeds, lengths = feature_feeds(rate, excerpts, frames, self._device, first_frames)
        count = len(COLUMNS)
        table = np.empty((len(batch), frames, count + rate.window), np.int64)
        table[..., :1], table[..., count:] = feeds["positions"], feeds["mel_frames"]
        table[..., 1], table[..., 2] = np.arange(frames) < lengths[:, None], cif.IN_CENTRE[:frames]
        lasts = [chunk.last for chunk in batch]
        by_item = lengths, np.arange(len(batch)), slots, first_frames != FIRST_FRAME, lasts
        table[..., 3:count] = np.array(by_item).T[:, None]
        return feeds["samples"], table, lengths

    def _tokens(
        self, candidates: Floats, outputs: Doubles, first_frames: Ints, lengths: Ints
    ) -> list[Tokens]:
        ids, scores = candidates[..., :CANDIDATES].astype(np.int64), candidates[..., CANDIDATES:]
        counts = outputs[:, -1].astype(np.int64).tolist()
        if (broken := ~np.isfinite(outputs[:, -2])).any():
            scores[broken], outputs[broken] = np.nan, 0  # Its own stream will be told.
        totals, weights = outputs[:, :-2], outputs[:, -2]
        seconds = self.description.frame_rate.frame_seconds
        ends = np.minimum(lengths, _CENTRE_END)
        times = cif.token_times(totals, ends, weights, first_frames, seconds)
        items = zip(ids, scores, counts, times, (weights - totals[:, 0]).tolist(), strict=True)
        return [Tokens(i[:count], s[:count], t, weight) for i, s, count, t, weight in items]

    def _count_frames(self, chunk: Chunk) -> int:
        """A sentence's last windows are cut short."""
        frame_rate = self.description.frame_rate
        end = frame_rate.first_sample(chunk.first_frame) + len(chunk.samples)
        return min(WINDOW_FRAMES, frame_rate.count_frames(end) - chunk.first_frame)
