"""Threads that run batches. An idle one starts at once; batches form while all are busy."""

import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence

from paraserve import process
from paraserve.engine.queues import Queues, Task
from paraserve.errors import InferenceError, OverloadedError, ParaserveError, StateLostError
from paraserve.messages.jobs import BatchReport, Outcome, Priority

log = logging.getLogger(__name__)

_RECHECK_SECONDS = 0.5
_IDLE_SECONDS = 3
_LONGEST_BATCH_SECONDS = 120


class Scheduler:
    def __init__(
        self,
        threads: int,
        report: Callable[[BatchReport], None],
        rest: Callable[[], None] = lambda: None,
        warm_up: Callable[[], None] = lambda: None,
    ) -> None:
        """Every thread runs `warm_up` before this returns. `rest` is called when work ceases."""
        self._queues = Queues(threads)
        self._report, self._rest = report, rest
        self._running: dict[int, float] = {}
        """When each busy thread took its batch."""
        self._rest_due = math.inf
        self._changed = threading.Condition()
        self._closed = False
        warmed = threading.Barrier(threads + 1)
        self._threads = [
            process.start_thread("model", self._work, warm_up, warmed) for _ in range(threads)
        ]
        warmed.wait()

    def submit(self, *tasks: Task) -> None:
        refused = []
        with self._changed:
            for task in tasks:
                if task.priority is Priority.SPARE and not self._queues.has_time(task.arrived):
                    refused.append(task)
                else:
                    self._queues.add(task)
            self._wake_another()
        for task in refused:
            task.done(OverloadedError("The server has no time for optional work."), 0)

    def expect_live_work(self, now: float) -> None:
        self._queues.expect_live_work(now)

    def cancel(self, task_id: int) -> None:
        with self._changed:
            task = self._queues.cancel(task_id)
        if task:
            task.done(None, 0)

    def depths(self) -> Counter[tuple[str, Priority]]:
        with self._changed:
            return self._queues.depths()

    def stalled_seconds(self) -> float:
        """For how long a batch has been running beyond any that is healthy."""
        with self._changed:
            now = time.monotonic()
            return max(0, now - min(self._running.values(), default=now) - _LONGEST_BATCH_SECONDS)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for thread in self._threads if not self.stalled_seconds() else ():
            thread.join()

    def _work(self, warm_up: Callable[[], None], warmed: threading.Barrier) -> None:
        warm_up()
        warmed.wait()
        # The engine's central loop: take a batch, run it, answer.
        while taken := self._next_batch():
            batch, alone = taken
            started = time.monotonic()
            outcomes = _run(batch, alone)
            seconds = self._finished(batch, started)
            _guarded(self._describe, batch, started, seconds)
            for task, outcome in zip(batch, outcomes, strict=True):
                _guarded(task.done, outcome, seconds)

    def _finished(self, batch: list[Task], started: float) -> float:
        now = time.monotonic()
        with self._changed:
            self._queues.finished(batch, started, now)
            del self._running[threading.get_ident()]
            self._rest_due = now + _IDLE_SECONDS
        return now - started

    def _wake_another(self) -> None:
        if self._queues.can_start(time.monotonic()):
            self._changed.notify()

    def _describe(self, batch: list[Task], started: float, seconds: float) -> None:
        runner, frames = batch[0].runner, [task.frames for task in batch]
        waits = [started - task.arrived for task in batch]
        padded = runner.padded_frames(max(frames)) * len(batch)
        fill = min(1, max(len(batch) / runner.max_items, padded / runner.max_frames))
        self._report(BatchReport(runner.name, waits, seconds, sum(frames), padded, fill))

    def _next_batch(self) -> tuple[list[Task], bool] | None:
        while True:
            with self._changed:
                if self._closed:
                    return None
                if batch := self._queues.take(now := time.monotonic()):
                    self._running[threading.get_ident()] = now
                    self._wake_another()
                    return batch, self._queues.is_alone(batch, now)
                if self._running or now < self._rest_due:
                    # Files held back for streams may start once the streams have gone.
                    watching = self._queues or self._rest_due < math.inf
                    self._changed.wait(_RECHECK_SECONDS if watching else None)
                    continue
                self._rest_due = math.inf
            _guarded(self._rest)


def _guarded(step: Callable[..., None], *arguments: object) -> None:
    try:
        step(*arguments)
    except Exception:  # A thread must outlive any fault, or its other waiters would hang.
        log.exception("The engine failed after a batch.")


def _run(batch: list[Task], alone: bool) -> Sequence[Outcome]:
    """A failed batch is retried item by item, so that one item cannot fail its neighbours."""
    try:
        results = batch[0].runner.run([task.item for task in batch], alone)
        return [result for _, result in zip(batch, results, strict=True)]
    except Exception as error:
        log.exception("A batch of %d failed on %s.", len(batch), batch[0].runner.name)
        if len(batch) > 1 and not isinstance(error, StateLostError):
            return [_run([task], alone)[0] for task in batch]
        return [error if isinstance(error, ParaserveError) else InferenceError(repr(error))] * len(
            batch
        )
