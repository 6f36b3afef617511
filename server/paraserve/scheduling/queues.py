"""Decides which waiting tasks form the next batch. It has no threads and no clock of its own."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from paraserve.jobs import Outcome, Priority, Tokens

# Streams count as open for this long after their last work arrived.
_LIVE_SECONDS = 2.0
_FILE_SHARE_WHILE_LIVE = 4
# However busy streams are, files get one part in five of one worker's time.
_REST_AFTER_FILES = 4


@dataclass(frozen=True, eq=False)
class Lane:
    """One way of running items, and how large its batches may be."""

    name: str
    run: Callable[[list[Any], bool], list[Tokens]]
    """Takes the items, and whether nothing else is running or expected."""
    max_items: int
    max_rows: int
    padded_rows: Callable[[int], int]
    """The rows that a batch gives each item, from those of its longest."""
    bucketed: bool
    """Whether only items that are padded to the same length may share a batch."""
    rest: Callable[[], None] = lambda: None
    """Gives back what only a busy lane needs."""


@dataclass(frozen=True)
class Task:
    id: int
    lane: Lane
    priority: Priority
    rows: int
    item: Any
    done: Callable[[Outcome | None], None]
    """Called once, with None if the task was cancelled while it waited."""
    arrived: float
    urgent: bool = False


_URGENT = attrgetter("urgent")
_Key = tuple[Priority, Lane, int]


class Queues:
    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._queues: dict[_Key, dict[int, Task]] = {}
        self._keys: dict[int, _Key] = {}
        self._live_until = -math.inf
        self._files_due = -math.inf
        self._running_files = 0

    def __len__(self) -> int:
        return len(self._keys)

    def depths(self) -> Counter[tuple[str, Priority]]:
        depths: Counter[tuple[str, Priority]] = Counter()
        for (priority, lane, _), queue in self._queues.items():
            depths[lane.name, priority] += len(queue)
        return depths

    def add(self, task: Task) -> None:
        bucket = task.lane.padded_rows(task.rows) if task.lane.bucketed else 0
        key = self._keys[task.id] = task.priority, task.lane, bucket
        self._queues.setdefault(key, {})[task.id] = task
        if task.priority is not Priority.FILE:
            self._live_until = task.arrived + _LIVE_SECONDS

    def remove(self, task_id: int) -> Task | None:
        if (key := self._keys.pop(task_id, None)) is None:
            return None
        task = self._queues[key].pop(task_id)
        if not self._queues[key]:
            del self._queues[key]
        return task

    def take(self, now: float) -> list[Task]:
        """The next batch, to be reported to `finished`; empty if nothing should start."""
        live = now < self._live_until
        # While streams are open, long work leaves one worker free for them.
        long_work_fits = not live or self._running_files < max(1, self._workers - 1)
        keys = [key for key in self._queues if key[0] < Priority.FILE or long_work_fits]
        if not keys:
            return []
        key = min(keys, key=lambda key: self._urgency(key, now))
        priority, lane, _ = key
        max_rows = lane.max_rows
        if priority >= Priority.FILE:
            self._running_files += 1
            max_rows //= _FILE_SHARE_WHILE_LIVE if live else 1

        batch: list[Task] = []
        longest = 0
        for task in sorted(self._queues[key].values(), key=_URGENT, reverse=True):
            longest = max(longest, task.rows)
            too_many_rows = lane.padded_rows(longest) * (len(batch) + 1) > max_rows
            if batch and (len(batch) == lane.max_items or too_many_rows):
                break
            batch.append(task)
        for task in batch:
            self.remove(task.id)
        return batch

    def is_quiet(self, now: float) -> bool:
        """Whether the one batch just taken is all the work there is."""
        return not self._keys and self._running_files == 1 and now >= self._live_until

    def finished(self, batch: list[Task], started: float, now: float) -> None:
        if batch[0].priority >= Priority.FILE:
            self._running_files -= 1
        if batch[0].priority is Priority.FILE:
            self._files_due = now + _REST_AFTER_FILES * (now - started)

    def _urgency(self, key: _Key, now: float) -> tuple[int, float]:
        arrived = next(iter(self._queues[key].values())).arrived
        starving = key[0] is Priority.FILE and not self._running_files and now >= self._files_due
        return -1 if starving else key[0], arrived
