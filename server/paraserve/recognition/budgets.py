"""Counts a limited resource across all workers, and by caller."""

from collections.abc import MutableSequence
from dataclasses import dataclass, field

from paraserve.errors import OverloadedError

CALLERS = 254
"""Callers are numbered below this. If there are more, some share a number."""
_BUDGETS = 9
_TOTAL, _IDLE, _ROWS = CALLERS, CALLERS + 1, CALLERS + 2
COUNTS_PER_WORKER = _BUDGETS * _ROWS
# A caller that holds this share of a limit is large, and that much again is kept for the others.
_RESERVE = 0.25


@dataclass(frozen=True)
class SharedCounters:
    """By budget, row and worker. Each worker writes only at its own place."""

    counts: MutableSequence[int] = field(default_factory=lambda: [0] * COUNTS_PER_WORKER)
    place: int = 0
    workers: int = 1
    engines: int = 1

    def clear(self) -> None:
        for row in range(COUNTS_PER_WORKER):
            self.counts[row * self.workers + self.place] = 0


class Budget:
    """Written from one event loop."""

    def __init__(self, counters: SharedCounters, index: int, limit: int, refusal: str) -> None:
        self.limit, self.refusal = limit, refusal
        self._counts, self._workers, self._place = counters.counts, counters.workers, counters.place
        self._start = index * _ROWS * counters.workers

    @property
    def used(self) -> int:
        return self._sum(_TOTAL)

    def own(self) -> int:
        return self._counts[self._own_index(_TOTAL)]

    def own_share(self) -> float:
        return self.own() / self.limit

    def add(self, caller: int, amount: int) -> None:
        self._counts[self._own_index(caller)] += amount
        self._counts[self._own_index(_TOTAL)] += amount

    def add_idle(self, amount: int) -> None:
        """What an idle call holds is on offer to others."""
        self._counts[self._own_index(_IDLE)] += amount

    def check(self, caller: int, amount: int) -> None:
        """An idle server takes anything."""
        used = self.used - self._sum(_IDLE)
        if used > 0 and used + amount > self.limit and not self._is_owed(caller, amount, used):
            raise OverloadedError(self.refusal)

    def _is_owed(self, caller: int, amount: int, used: int) -> bool:
        """One caller may use a whole limit. Others then go over it, until it has made room."""
        if used >= self.limit * (1 + _RESERVE):
            return False
        largest = max(map(self._sum, range(CALLERS)))
        return largest >= self.limit * _RESERVE and 2 * (self._sum(caller) + amount) < largest

    def _sum(self, row: int) -> int:
        start = self._start + row * self._workers
        return sum(self._counts[start : start + self._workers])

    def _own_index(self, row: int) -> int:
        return self._start + row * self._workers + self._place
