"""One limited resource, counted across all workers and by caller."""

from typing import NamedTuple

from paraserve.limits.counters import ENDED, IDLE, TOTAL, Column

# While one caller holds 25% of a limit or more, much smaller callers may exceed the limit by 25%.
_RESERVE = 0.25


class Budget:
    """Only the worker's event loop changes it."""

    def __init__(self, counts: Column, limit: int, refusal: str, *, elastic: bool = False) -> None:
        self.limit = limit
        self.refusal = refusal
        """The message for a call that does not fit."""
        self.elastic = elastic
        """Whether a call may grow past the limit while no other holds any."""
        self.holds = 0
        """How many holds this worker's calls have on it."""
        self._counts = counts

    @property
    def used(self) -> int:
        return self._counts.sum(TOTAL)

    @property
    def used_here(self) -> int:
        """By this worker's calls."""
        return self._counts.own[TOTAL]

    @property
    def in_active_use(self) -> int:
        """Without the calls that are idle or have been ended, since those give way."""
        return self.used - self._counts.sum(IDLE) - self._counts.sum(ENDED)

    @property
    def excess(self) -> int:
        """How far over its limit it will be once the calls that have been ended are gone."""
        return self.used - self._counts.sum(ENDED) - self.limit

    def saturation(self) -> float:
        """This worker's part, so that the workers' metrics add up."""
        return self.used_here / self.limit

    def add(self, row: int, amount: int) -> None:
        self._counts.own[row] += amount

    def has_room(self, caller: int, amount: int, fraction: float = 1) -> bool:
        """Whether `amount` more stays within that fraction of the limit."""
        limit = self.limit * fraction
        used = self.used - self._counts.sum(IDLE)  # Idle calls give way.
        if used <= 0 or used + amount <= limit:
            return True
        if used >= self.limit * (1 + _RESERVE):
            return False
        callers, amounts = self._counts.by_caller()
        largest = amounts.max(initial=0)
        wanted = amounts[callers == caller].sum() + amount
        return bool(largest >= limit * _RESERVE and 2 * wanted < largest)


class Budgets(NamedTuple):
    """The names are the labels of the `saturation_ratio` metric."""

    calls: Budget
    requests: Budget
    """Recordings, from before their upload."""
    streams: Budget
    """Live streams, by their weight. Each separate channel is one."""
    queue: Budget
    """Samples of recordings that wait for a model."""
    memory: Budget
    """Bytes of messages, decoded audio, hotwords and results."""
    spool: Budget
    """Bytes of uploads on disk."""
