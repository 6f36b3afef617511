"""Runs small batches, whose time goes to launching kernels, by CUDA graph replay."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from paraserve.engine.workload import SCRATCH_SLOTS, Item, Workload
from paraserve.errors import InferenceError, ParaserveError
from paraserve.jobs import Tokens
from paraserve.models.loading import LoadedModel
from paraserve.runtime import padding
from paraserve.runtime.replay import ReplaySession
from paraserve.runtime.session import Session
from paraserve.windows import WINDOW_ROWS

log = logging.getLogger(__name__)

# Beyond this, the kernels themselves take longer than their launches.
_MOST_ROWS = SCRATCH_SLOTS * WINDOW_ROWS
_MOST_UTTERANCES = 8
_TOLERANCE_NATS = 0.05


class Replayer:
    def __init__(self, loaded: LoadedModel, workload: Workload) -> None:
        self._loaded = loaded
        self._workload = workload
        self._sessions: list[ReplaySession] = []
        self._model = loaded.reopen(self._open)
        # A CUDA graph belongs to the thread that captured it.
        self._thread = ThreadPoolExecutor(1, "replay")
        self._filler: dict[tuple[int, int], list[Item]] = {}
        try:
            self._thread.submit(self._record_all).result()
        except ParaserveError as error:
            log.warning("%s: CUDA graphs are off, because %s", loaded.card.info.name, error)
            self._filler.clear()

    def run(self, items: Sequence[Item]) -> list[Tokens] | None:
        """None if no graph was recorded for a batch like this."""
        rows = max(map(self._workload.rows, items))
        if not self._workload.streaming:
            rows = padding.bucket(rows, self._loaded.device)
        if not (filler := self._filler.get((1 << (len(items) - 1).bit_length(), rows))):
            return None
        batch = [*items, *filler[len(items) :]]
        return self._thread.submit(self._workload.run, self._model, batch).result()[: len(items)]

    def _open(self, graph: Path, plain: Session) -> ReplaySession:
        self._sessions.append(ReplaySession(graph, plain))
        return self._sessions[-1]

    def _record_all(self) -> None:
        workload = self._workload
        lengths = self._loaded.bucket_rows
        most = SCRATCH_SLOTS if workload.streaming else _MOST_UTTERANCES
        sizes = [1 << power for power in range(most.bit_length())]
        shapes = [(size, rows) for size in sizes for rows in lengths if size * rows <= _MOST_ROWS]
        for shape in sorted(shapes, key=lambda shape: -shape[0] * shape[1]):
            self._filler[shape] = workload.made_up(*shape)
            workload.run(self._model, self._filler[shape])
        for session in self._sessions:
            session.recording = False
        # Other audio than was recorded, after all the other shapes, shows any stale input.
        for shape in shapes:
            items = workload.made_up(*shape, variant=1)
            results = (workload.run(model, items) for model in (self._model, self._loaded.model))
            if not all(map(_agree, *results)):
                raise InferenceError(f"a replay of shape {shape} differs from a plain run.")


def _agree(replayed: Tokens, plain: Tokens) -> bool:
    same_count = replayed.scores.shape == plain.scores.shape
    same_weight = abs(replayed.weight - plain.weight) < _TOLERANCE_NATS
    return (
        same_count
        and same_weight
        and np.allclose(replayed.scores, plain.scores, atol=_TOLERANCE_NATS)
    )
