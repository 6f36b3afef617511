"""What one call holds of the server, and what it has used."""

import asyncio
import itertools
import os
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from paraserve.recognition.budgets import Budget
from paraserve.recognition.pools import Pool, Pools

T = TypeVar("T")

ids = itertools.count(os.getpid() << 40)
"""Unique among the processes that share an engine."""
# Input up to this size takes less time to read than to hand to another thread.
INLINE_BYTES = 16_000


class Account:
    def __init__(self, pools: Pools, caller: int) -> None:
        self.id, self.caller = next(ids), caller
        self.held: Counter[Budget] = Counter()
        self.pool = Pool.SHORT
        """LIVE also gives the call's jobs their priority in the engine."""
        self.is_idle = False
        self.sent_audio = False
        """Since this was last cleared."""
        self.model = ""
        self.audio_seconds = self.queue_seconds = self.model_seconds = 0.0
        self._pools = pools

    def check(self, budget: Budget, amount: int = 0) -> None:
        budget.check(self.caller, amount)

    def add(self, budget: Budget, amount: int) -> None:
        """Counts what can no longer be refused."""
        self.held[budget] += amount
        budget.add(self.caller, amount)
        if self.is_idle:
            budget.add_idle(amount)

    @contextmanager
    def holding(self, budget: Budget, amount: int = 1) -> Iterator[None]:
        self.check(budget, amount)
        self.add(budget, amount)
        try:
            yield
        finally:
            self.add(budget, -amount)

    def set_idle(self, is_idle: bool) -> None:
        if is_idle != self.is_idle:
            self.is_idle = is_idle
            for budget, amount in self.held.items():
                budget.add_idle(amount if is_idle else -amount)

    @property
    def turn_to_start(self) -> asyncio.Semaphore:
        return self._pools.starts[self.caller]

    def off_loop(self, function: Callable[..., T], *arguments: object) -> Awaitable[T]:
        return self._pools.run(self.pool, self.caller, partial(function, *arguments))

    async def by_size(self, size: int, function: Callable[..., T], *arguments: object) -> T:
        """For work that follows the `size` of its input or output, in bytes."""
        if size <= INLINE_BYTES:
            return function(*arguments)
        return await self._pools.run(Pool.LONG, self.caller, partial(function, *arguments))


class Holding:
    """An amount of one budget that changes during a call."""

    def __init__(self, account: Account, budget: Budget) -> None:
        self.amount = 0
        self._account, self._budget = account, budget

    def resize(self, amount: int, *, may_refuse: bool = True) -> None:
        more = amount - self.amount
        # Alone, a call may take anything.
        if may_refuse and more > 0 and self._budget.used > self.amount:
            self._account.check(self._budget, more)
        if more:
            self._account.add(self._budget, more)
            self.amount = amount

    def close(self) -> None:
        self.resize(0)
