"""Takes a GPU's memory at start, so that it stays flat, and finds the batches that fit in it."""

import logging
import math
import threading
from collections.abc import Sequence

from paraserve.engine.dummy import bucket_frames, dummy_batch
from paraserve.engine.runner import ModelRunner
from paraserve.errors import InferenceError, SetupError

log = logging.getLogger(__name__)

# Batches of mixed shapes leave holes in the arena, so the trial ones are larger than any real one.
_HEADROOM = 1.5


class SideBySide:
    """Each of `threads` calls `run`, and they all try the largest batches at the same time."""

    def __init__(self, runners: Sequence[ModelRunner], threads: int) -> None:
        self.fits = True
        self._runners = runners
        self._together = threading.Barrier(threads)

    def run(self) -> None:
        try:
            for runner in self._runners:
                for frames in reversed(bucket_frames(runner.description)):
                    self._together.wait()
                    _try_largest(runner, frames)
        except Exception:  # Whatever it is will show again in `shrink_to_fit`.
            self.fits = False
            self._together.abort()


def shrink_to_fit(runner: ModelRunner) -> None:
    """Halves its batches until they fit in memory while no other is running."""
    buckets = bucket_frames(runner.description)
    while True:
        try:
            for frames in reversed(buckets):
                _try_largest(runner, frames)
            break
        except InferenceError as error:
            runner.max_frames //= 2
            if runner.max_frames < buckets[-1]:
                raise SetupError(
                    f"{runner.name} cannot run its longest item. If GPU memory is short, raise"
                    f" --gpu-memory-mb or lower --max-streams ({error})."
                ) from error
    log.warning(
        "%s: memory allows one batch at a time, of %d frames.", runner.name, runner.max_frames
    )


def _try_largest(runner: ModelRunner, frames: int) -> None:
    count = math.ceil(min(runner.max_items, runner.max_frames // frames) * _HEADROOM)
    runner.run_on(runner.model, dummy_batch(runner.description, count, frames))
