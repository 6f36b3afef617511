"""Runs the published graphs as they are: unpadded, one item at a time, on the CPU.

This is the reference for a rebuild, and the way to serve an export that cannot be rebuilt.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from paraserve.messages.arrays import Array, Floats
from paraserve.messages.description import ModelDescription, ModelKind
from paraserve.messages.jobs import Chunk, Tokens, Utterance
from paraserve.messages.windows import FIRST_FRAME, WINDOW_FRAMES
from paraserve.models.candidates import candidates_of
from paraserve.models.features import FrontEnd, feature_feeds, feature_session
from paraserve.models.paraformer import cif, timing
from paraserve.runtime.device import cpu
from paraserve.runtime.session import Session


class OriginalOffline:
    def __init__(self, graph: Path | bytes, front_end: FrontEnd) -> None:
        self.description = ModelDescription(front_end.frame_rate, word_times=False)
        self._session = Session(graph, cpu())
        self._features = feature_session(front_end)

    def run(self, batch: Sequence[Utterance]) -> list[Tokens]:
        return [self._run_one(utterance) for utterance in batch]

    def _run_one(self, utterance: Utterance) -> Tokens:
        frame_rate = self.description.frame_rate
        frames = frame_rate.count_frames(len(utterance.samples))
        feeds, lengths = feature_feeds(frame_rate, [utterance.samples], frames)
        features = self._features.run(feeds)[0]["features"]
        logits, (count,), *timing_outputs = self._session.run_in_order(
            features, lengths.astype(np.int32)
        )
        token_times = np.empty(0)
        if timing_outputs and utterance.word_times:
            steps = timing_outputs[0][0]
            token_times = (
                timing.token_times(steps, count) * frames / len(steps) * frame_rate.frame_seconds
            )
        return Tokens(*candidates_of(logits[0, :count]), token_times)


@dataclass
class _StreamState:
    weight: float
    begun: Floats
    caches: list[Array]


class OriginalStreaming:
    def __init__(
        self,
        encoder: Path | bytes,
        decoder: Path | bytes,
        front_end: FrontEnd,
        tail: float,
        note: str,
    ) -> None:
        self.description = ModelDescription(
            front_end.frame_rate, kind=ModelKind.STREAMING, word_times=False, tail=tail, note=note
        )
        self._encoder, self._decoder = Session(encoder, cpu()), Session(decoder, cpu())
        self._cache_shapes = [(1, *shape[1:]) for shape in self._decoder.input_shapes[4:]]
        self._width = self._cache_shapes[0][1]
        self._features = feature_session(front_end, self._width)

    def new_pool(self, slots: int) -> dict[int, _StreamState]:
        return {}

    def run(
        self, batch: Sequence[Chunk], pool: dict[int, _StreamState], slots: Sequence[int]
    ) -> list[Tokens]:
        results = []
        for chunk, slot in zip(batch, slots, strict=True):
            if chunk.first_frame == FIRST_FRAME:
                caches = [np.zeros(shape, np.float32) for shape in self._cache_shapes]
                pool[slot] = _StreamState(0, np.zeros(self._width, np.float32), caches)
            results.append(self._run_one(chunk, pool[slot]))
        return results

    def _run_one(self, chunk: Chunk, state: _StreamState) -> Tokens:
        feeds, lengths = feature_feeds(
            self.description.frame_rate,
            [chunk.samples],
            WINDOW_FRAMES,
            first_frames=np.array([chunk.first_frame]),
        )
        features = self._features.run(feeds)[0]["features"][:, : lengths[0]]
        hidden, lengths, weights = self._encoder.run_in_order(features, lengths.astype(np.int32))
        (totals,) = cif.running_totals(weights * cif.IN_CENTRE[: weights.shape[1]], state.weight)
        weight = totals[-1] + self.description.tail * chunk.last
        count = int(weight)
        shares = np.diff((totals - np.arange(count + 1)[:, None]).clip(0, 1))
        embeddings = shares.astype(np.float32) @ hidden[0]
        embeddings[0] += state.begun
        tokens = Tokens.join([])
        if count:
            inputs = hidden, lengths, embeddings[None, :count], np.array([count], np.int32)
            logits, _, *caches = self._decoder.run_in_order(*inputs, *state.caches)
            state.caches = [cache[..., -self._cache_shapes[0][2] :].copy() for cache in caches]
            tokens = Tokens(*candidates_of(logits[0]), np.empty(0))
        state.weight, state.begun = weight - count, embeddings[count]
        return tokens
