"""Gives each call its lease. Work that has begun is never refused, so this bounds every queue."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from paraserve.limits.capacity import Capacity
from paraserve.limits.counters import CallerRows, SharedCounters
from paraserve.limits.lease import Lease
from paraserve.limits.threads import Threads
from paraserve.messages.description import ModelDescription
from paraserve.settings import Limits


class Limiter:
    """One for each worker."""

    def __init__(
        self, limits: Limits, models: Sequence[ModelDescription], counters: SharedCounters
    ) -> None:
        self.capacity = Capacity(limits, models, counters)
        self.budgets = self.capacity.new_budgets()
        self.leases: set[Lease] = set()
        self._rows = CallerRows(counters)
        self._threads = Threads()

    @contextmanager
    def open(self, caller: int = 0) -> Iterator[Lease]:
        """Leaving frees whatever the lease still holds."""
        row = self._rows.take(caller)
        lease = Lease(caller, row, self.budgets, self.capacity, self._threads)
        self.leases.add(lease)
        try:
            yield lease
        finally:
            self.leases.remove(lease)
            lease.close()
            self._rows.give_back(caller)

    def close(self) -> None:
        self._threads.close()
