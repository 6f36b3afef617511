"""All that one call holds of the server."""

import asyncio
import itertools
import os
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Self, TypeVar

from paraserve.errors import OverloadedError, ParaserveError
from paraserve.limits.budget import Budget, Budgets
from paraserve.limits.capacity import Capacity
from paraserve.limits.counters import ENDED, IDLE, TOTAL
from paraserve.limits.threads import Threads
from paraserve.limits.wait import Wait
from paraserve.messages.description import ModelDescription
from paraserve.messages.jobs import Priority

T = TypeVar("T")

ids = itertools.count(os.getpid() << 40)
"""For leases, jobs and streams. Unique among the processes that share an engine."""
INLINE_BYTES = 16_000
"""Input up to this size takes less time to read than to hand to another thread."""
# Input beyond this size is bulk work. A live packet of a few seconds is smaller, even as base64.
_BULK_BYTES = 256_000
# The work of a recording with more audio than this is bulk work too.
_SHORT_SECONDS = 30
MESSAGE_FRACTION = 0.75
"""Messages are refused once memory is this full, so that admitted calls have room to decode."""


@dataclass
class Usage:
    """For the call's line in the log."""

    model: str = ""
    audio_seconds: float = 0
    queue_seconds: float = 0
    model_seconds: float = 0


class Hold:
    """An amount of one budget. It is freed when it is closed, or at the latest with its lease."""

    def __init__(self, lease: "Lease", budget: Budget, fraction: float = 1) -> None:
        self.budget = budget
        self.amount = 0
        self._lease = lease
        self._fraction = fraction

    def resize(self, amount: int) -> None:
        """Raises OverloadedError if it cannot grow that far."""
        if amount > self.amount:
            self._lease.check(self.budget, amount - self.amount, self._fraction)
        self.force(amount)

    def force(self, amount: int) -> None:
        """For what can no longer be refused, such as results."""
        if amount != self.amount:
            self._lease._set_amount(self, amount)

    def close(self) -> None:
        self.force(0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Lease:
    """From `Limiter.open`."""

    def __init__(
        self, caller: int, row: int, budgets: Budgets, capacity: Capacity, threads: Threads
    ) -> None:
        self.id = next(ids)
        self.caller = caller
        """Stands for a key or an address, and is the same in every worker."""
        self.priority = Priority.FILE
        """LIVE or FILE, for all of the call's jobs and threads."""
        self.usage = Usage()
        self.budgets = budgets
        self.limits = capacity.limits
        self.max_idle_seconds = capacity.limits.idle_seconds
        self.reading = Wait()
        self.writing = Wait()
        self.ending: ParaserveError | None = None
        """Why the server has ended the call, if it has."""
        self._capacity = capacity
        self._threads = threads
        self._holds: set[Hold] = set()
        self._row = row
        self._state_row: int | None = None
        """IDLE or ENDED, if its holds are counted there as well."""
        self._audio_at = time.monotonic()
        self._has_new_audio = False
        self._revocation: ParaserveError | None = None
        self._is_closed = False

    # Budgets

    def check(self, budget: Budget, amount: int = 0, fraction: float = 1) -> None:
        """Raises OverloadedError unless `amount` more is within that fraction of the limit."""
        if budget.has_room(self.caller, amount, fraction):
            return
        is_alone = budget.in_active_use <= self.held(budget)
        if not (budget.elastic and is_alone):
            raise OverloadedError(budget.refusal)

    def hold(self, budget: Budget, amount: int = 0) -> Hold:
        hold = Hold(self, budget)
        hold.resize(amount)
        return hold

    def hold_message(self) -> Hold:
        """Memory for what the client sends. It starts empty."""
        return Hold(self, self.budgets.memory, MESSAGE_FRACTION)

    def hold_stream(self, finals: ModelDescription, interims: ModelDescription | None) -> Hold:
        """Admits one track of a live stream on these models."""
        streams = self.budgets.streams
        maximum = self._capacity.max_streams_per_worker
        if streams.holds >= maximum:
            raise OverloadedError(
                f"This connection's worker is at its limit of {maximum} streams; spread them over"
                " more connections."
            )
        return self.hold(streams, self._capacity.stream_weight(finals, interims))

    def held(self, budget: Budget) -> int:
        # It goes through a copy, since a decoding thread may call `check`.
        return sum(hold.amount for hold in list(self._holds) if hold.budget is budget)

    def close(self) -> None:
        for hold in list(self._holds):
            hold.close()
        self._is_closed = True

    def _set_amount(self, hold: Hold, amount: int) -> None:
        if self._is_closed:  # A cancelled task may take a moment longer than its call.
            return
        budget = hold.budget
        if not hold.amount:
            self._holds.add(hold)
            budget.holds += 1
        elif not amount:
            self._holds.remove(hold)
            budget.holds -= 1
        more = amount - hold.amount
        hold.amount = amount
        budget.add(TOTAL, more)
        budget.add(self._row, more)
        if self._state_row is not None:
            budget.add(self._state_row, more)

    # Threads

    async def run(self, function: Callable[..., T], *arguments: object) -> T:
        """Calls it on a thread of the pool that suits this call."""
        self.check_not_revoked()
        if self.priority is Priority.LIVE:
            pool = self._threads.live
        elif self.usage.audio_seconds <= _SHORT_SECONDS:
            pool = self._threads.short
        else:
            pool = self._threads.bulk
        return await pool.run(self.caller, partial(function, *arguments))

    async def run_bulk(self, function: Callable[..., T], *arguments: object) -> T:
        """For long work, which must hold up neither live streams nor short requests."""
        self.check_not_revoked()
        return await self._threads.bulk.run(self.caller, partial(function, *arguments))

    async def run_by_size(self, size: int, function: Callable[..., T], *arguments: object) -> T:
        """For work whose time follows the `size` of its input or output, in bytes."""
        if size <= INLINE_BYTES:
            return function(*arguments)
        if size <= _BULK_BYTES:
            return await self.run(function, *arguments)
        return await self.run_bulk(function, *arguments)

    @property
    def read_throttle(self) -> asyncio.Semaphore:
        """For reading a recording's message. All of the caller's calls share it."""
        return self._threads.reads.of(self.caller)

    @property
    def start_throttle(self) -> asyncio.Semaphore:
        """For starting a large recording. All of the caller's calls share it."""
        return self._threads.starts.of(self.caller)

    # The client

    async def read(self, message: Awaitable[T]) -> T:
        """Waits for the client to send, unless the call is ended first."""
        if self.ending:
            asyncio.ensure_future(message).cancel()
            raise self.ending
        if self._has_new_audio:
            self._has_new_audio = False
            self._audio_at = time.monotonic()
        try:
            return await self.reading.wait(message)
        finally:
            if self._state_row == IDLE:
                self._move_to(None)

    async def write(self, sending: Awaitable[T]) -> T:
        """Waits for the client to read."""
        return await self.writing.wait(sending)

    def note_audio(self) -> None:
        """The client has sent audio, so its idle time starts again with the next read."""
        self._has_new_audio = True

    def idle_seconds(self, now: float) -> float:
        """For how long the call has waited for audio, or for its client to read."""
        reading = now - self._audio_at if self.reading.is_waiting else 0
        return max(reading, self.writing.seconds(now))

    def set_idle(self, is_idle: bool) -> None:
        """What an idle call holds is on offer to others."""
        if not self.ending:
            self._move_to(IDLE if is_idle else None)

    def end(self, error: ParaserveError) -> None:
        """Nothing more is read. What has been read still gets its results."""
        self.ending = self.ending or error
        self._move_to(ENDED)
        self.reading.interrupt(self.ending)

    def revoke(self, error: ParaserveError) -> None:
        """As `end`, but the call's work fails too, since a recording could go on for hours."""
        self._revocation = error
        self.end(error)

    def check_not_revoked(self) -> None:
        if self._revocation:
            raise self._revocation

    def _move_to(self, state_row: int | None) -> None:
        if state_row == self._state_row:
            return
        for hold in self._holds:
            if self._state_row is not None:
                hold.budget.add(self._state_row, -hold.amount)
            if state_row is not None:
                hold.budget.add(state_row, hold.amount)
        self._state_row = state_row
