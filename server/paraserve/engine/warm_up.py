"""Takes a GPU's memory at start, so that it stays flat, and finds the batches that fit in it."""

import logging
import math
import threading
from collections.abc import Sequence
from dataclasses import replace

from paraserve.engine.workload import Workload
from paraserve.errors import InferenceError, SetupError
from paraserve.scheduling.queues import Lane

log = logging.getLogger(__name__)

# Batches of mixed shapes leave holes in the arena, so the trial ones are larger than any real one.
_HEADROOM = 1.5


class SideBySide:
    """Each of `threads` calls `run`, and they all try the largest batches at the same time."""

    def __init__(self, models: Sequence[tuple[Workload, Lane]], threads: int) -> None:
        self.fits = True
        self._models = models
        self._together = threading.Barrier(threads)

    def run(self) -> None:
        try:
            for workload, lane in self._models:
                for rows in reversed(workload.loaded.bucket_rows):
                    self._together.wait()
                    _try_largest(workload, lane, rows)
        except Exception:  # Whatever it is will show again in `fit_alone`.
            self.fits = False
            self._together.abort()


def fit_alone(workload: Workload, lane: Lane) -> Lane:
    """The lane, with batches that fit in memory while no other is running."""
    try:
        for rows in reversed(workload.loaded.bucket_rows):
            _try_largest(workload, lane, rows)
    except InferenceError as error:
        if lane.max_rows // 2 < workload.loaded.bucket_rows[-1]:
            raise SetupError(
                f"{lane.name} cannot run its longest item. If GPU memory is short, raise"
                f" --gpu-memory-mb or lower --max-streams ({error})."
            ) from error
    else:
        log.warning("%s: memory allows one batch at a time, of %d rows.", lane.name, lane.max_rows)
        return lane
    return fit_alone(workload, replace(lane, max_rows=lane.max_rows // 2))


def _try_largest(workload: Workload, lane: Lane, rows: int) -> None:
    count = math.ceil(min(lane.max_items, lane.max_rows // rows) * _HEADROOM)
    workload.run(workload.loaded.model, workload.made_up(count, rows))
