"""The table in which all workers count what their callers hold."""

from array import array
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from paraserve.errors import OverloadedError

# Each worker has one column for each budget, after one that says which caller each row is for.
_COLUMNS = 7
# The first rows add up all of the worker's calls, the idle ones, and those that have been ended.
TOTAL, IDLE, ENDED = range(3)
_FIRST_CALLER_ROW = 3
# More than the calls that the default limits admit.
_ROWS = 8192
COUNTS_PER_WORKER = _COLUMNS * _ROWS


@dataclass(frozen=True)
class SharedCounters:
    """Every worker reads the whole table, and writes only its own part, so none needs a lock."""

    counts: Any = field(default_factory=lambda: array("q", bytes(8 * COUNTS_PER_WORKER)))
    """A buffer of 64-bit integers: COUNTS_PER_WORKER for each worker."""
    worker_index: int = 0
    workers: int = 1
    engines: int = 1

    def table(self) -> NDArray[np.int64]:
        """[workers, columns, rows]"""
        return np.frombuffer(self.counts, np.int64).reshape(self.workers, _COLUMNS, _ROWS)

    def clear(self) -> None:
        """Frees all that this worker held, once it has died."""
        self.table()[self.worker_index] = 0


class Column:
    """One budget's counts."""

    def __init__(self, counters: SharedCounters, budget_index: int) -> None:
        table = counters.table()
        self._callers = table[:, 0, _FIRST_CALLER_ROW:]
        self._amounts = table[:, 1 + budget_index, _FIRST_CALLER_ROW:]
        # A memoryview reaches a single number faster than numpy does.
        self._sums = [table[:, 1 + budget_index, row].data for row in (TOTAL, IDLE, ENDED)]
        self.own: memoryview = table[counters.worker_index, 1 + budget_index].data
        """This worker's rows."""

    def sum(self, row: int) -> int:
        """TOTAL, IDLE or ENDED, over all workers."""
        return sum(self._sums[row])

    def by_caller(self) -> tuple[NDArray[np.int64], NDArray[Any]]:
        """The callers that hold anything, and how much each does, over all workers."""
        in_use = self._amounts != 0
        callers, indexes = np.unique(self._callers[in_use], return_inverse=True)
        return callers, np.bincount(indexes, self._amounts[in_use])


class CallerRows:
    """Gives each caller a row of its own, for as long as it has a call open on this worker."""

    def __init__(self, counters: SharedCounters) -> None:
        self._callers = counters.table()[counters.worker_index, 0]
        self._free = list(range(_FIRST_CALLER_ROW, _ROWS))
        self._rows: dict[int, int] = {}
        self._calls: Counter[int] = Counter()

    def take(self, caller: int) -> int:
        if caller not in self._rows:
            if not self._free:
                raise OverloadedError(
                    f"This worker is at its limit of {len(self._rows)} callers; retry later, or"
                    " set --workers."
                )
            self._rows[caller] = self._free.pop()
            self._callers[self._rows[caller]] = caller
        self._calls[caller] += 1
        return self._rows[caller]

    def give_back(self, caller: int) -> None:
        self._calls[caller] -= 1
        if not self._calls[caller]:
            del self._calls[caller]
            self._free.append(self._rows.pop(caller))
