"""Decides which waiting tasks form the next batch. It has no threads and no clock of its own."""

import math
from bisect import bisect
from collections import Counter
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from paraserve.engine.fair_queue import FairQueue, Ticket
from paraserve.engine.runner import ModelRunner
from paraserve.messages.jobs import Priority, Reply

# Streams count as open for this long after their last work arrived.
_LIVE_SECONDS = 2.0
_FILE_SHARE_WHILE_LIVE = 4
# However busy streams are, files get one part in five of one thread's time.
_REST_AFTER_FILES = 4


@dataclass(slots=True)
class Task:
    id: int
    runner: ModelRunner
    priority: Priority
    frames: int
    item: Any
    done: Reply
    arrived: float
    urgent: bool = False
    caller: int = 0
    request: int = 0


_Key = tuple[Priority, ModelRunner, int]


class Queues:
    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._queues: dict[_Key, dict[int, Task]] = {}
        self._keys: dict[int, _Key] = {}
        self._fair_queue = FairQueue()
        self._tickets: dict[int, Ticket] = {}
        self._live_until = -math.inf
        self._files_due = -math.inf
        self._batches: Counter[tuple[Priority, ModelRunner]] = Counter()
        """How many batches of each kind are running."""

    def __len__(self) -> int:
        return len(self._keys)

    def depths(self) -> Counter[tuple[str, Priority]]:
        depths: Counter[tuple[str, Priority]] = Counter()
        for (priority, runner, _), queue in self._queues.items():
            depths[runner.name, priority] += len(queue)
        return depths

    def add(self, task: Task) -> None:
        bucket = task.runner.padded_frames(task.frames) if task.runner.bucketed else 0
        key = self._keys[task.id] = task.priority, task.runner, bucket
        self._queues.setdefault(key, {})[task.id] = task
        if task.priority is Priority.FILE:
            # A request's quick steps, such as punctuation, do not wait for its next pieces.
            request, work = (task.request, task.runner), task.runner.work(task.frames)
            self._tickets[task.id] = self._fair_queue.join(task.caller, request, work)
        else:
            self.expect_live_work(task.arrived)

    def expect_live_work(self, now: float) -> None:
        self._live_until = now + _LIVE_SECONDS

    def cancel(self, task_id: int) -> Task | None:
        return self._remove(task_id, cancelled=True) if task_id in self._keys else None

    def take(self, now: float) -> list[Task]:
        """The next batch, to be reported to `finished`; empty if nothing should start."""
        live = now < self._live_until
        if not (keys := self._ready(now)):
            return []
        starving = self._tickets and not self._long_batches() and now >= self._files_due
        first = Priority.FILE if starving else min(key[0] for key in keys)
        key = min((key for key in keys if key[0] is first), key=self._urgency)
        priority, runner, _ = key
        max_frames = runner.max_frames
        self._batches[priority, runner] += 1
        if priority >= Priority.FILE and live:
            max_frames //= _FILE_SHARE_WHILE_LIVE

        batch = sorted(self._queues[key].values(), key=self._order)[: runner.max_items]
        longest = [*accumulate((task.frames for task in batch), max)]
        sizes = range(1, len(batch) + 1)
        fitting = bisect(sizes, max_frames, key=lambda n: n * runner.padded_frames(longest[n - 1]))
        del batch[max(1, fitting) :]
        if priority is Priority.FILE:
            self._fair_queue.advance(sum(runner.work(task.frames) for task in batch))
        for task in batch:
            self._remove(task.id)
        return batch

    def can_start(self, now: float) -> bool:
        return bool(self._ready(now))

    def has_time(self, now: float) -> bool:
        """Whether long work could start at once."""
        thread_is_free = self._batches.total() < self._threads
        return not self._keys and thread_is_free and self._long_work_fits(now)

    def is_alone(self, batch: list[Task], now: float) -> bool:
        """Whether the batch just taken may have every core. A file must leave some for streams."""
        in_the_way = batch[0].priority is Priority.FILE and now < self._live_until
        return not self._keys and self._batches.total() == 1 and not in_the_way

    def finished(self, batch: list[Task], started: float, now: float) -> None:
        self._batches[batch[0].priority, batch[0].runner] -= 1
        if batch[0].priority is Priority.FILE:
            self._files_due = now + _REST_AFTER_FILES * (now - started)

    def _ready(self, now: float) -> list[_Key]:
        long_work_fits = self._long_work_fits(now)
        return [
            key
            for key in self._queues
            if (long_work_fits if key[0] >= Priority.FILE else not self._should_grow(key))
        ]

    def _should_grow(self, key: _Key) -> bool:
        """On a GPU, two small batches of chunks side by side take longer than one after them."""
        priority, runner, _ = key
        is_small = len(self._queues[key]) < runner.max_items
        return runner.one_at_a_time and self._batches[priority, runner] > 0 and is_small

    def _long_work_fits(self, now: float) -> bool:
        """While streams are open, long work leaves one thread free for them."""
        return now >= self._live_until or self._long_batches() < max(1, self._threads - 1)

    def _long_batches(self) -> int:
        """How many of the running batches are files or spare work."""
        running = self._batches.items()
        return sum(count for (priority, _), count in running if priority >= Priority.FILE)

    def _remove(self, task_id: int, *, cancelled: bool = False) -> Task:
        key = self._keys.pop(task_id)
        task = self._queues[key].pop(task_id)
        if not self._queues[key]:
            del self._queues[key]
        if ticket := self._tickets.pop(task_id, None):
            ticket.leave(cancelled=cancelled)
            if not self._tickets:
                self._fair_queue.clear()
        return task

    def _urgency(self, key: _Key) -> float:
        """Among the queues of one priority, the least goes first."""
        tasks = self._queues[key].values()
        return (
            min(map(self._order, tasks)) if key[0] is Priority.FILE else next(iter(tasks)).arrived
        )

    def _order(self, task: Task) -> float:
        """Within a queue."""
        return ticket.distance if (ticket := self._tickets.get(task.id)) else not task.urgent
