"""Ends the calls that hold what others need. One sweep costs less than a timer for every packet."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from paraserve import process
from paraserve.errors import IdleError, OverloadedError, ParaserveError
from paraserve.limits.lease import Lease
from paraserve.limits.limiter import Limiter

_SWEEP_SECONDS = 0.1
_GIVE_WAY_SECONDS = 5
# A write that has taken this long is waiting for the client, and not for the network.
_BLOCKED_WRITE_SECONDS = 0.3

# Memory must stay too full for this long. The copies of a message that is being parsed go sooner.
_SHORTAGE_SECONDS = 0.5
# A read that has taken this long may hide a large message. Live packets come more often.
_SLOW_READ_SECONDS = 1
# Fewer slow reads than this cannot be what fills the memory.
_ENOUGH_TO_BLAME = 3
# The libraries copy what calls hold, so it takes up to this many times what is counted.
_COPIES = 2
# However low the limit is, one message of the largest size may be on its way, with its copies.
_MIN_ARRIVING_BYTES = 256 << 20
_BYTES_PER_SAMPLE = 4
# At worst, a stream holds its longest sentence three times.
_BYTES_PER_STREAM = 6 << 20

_GAVE_WAY = "The server is full, so this idle call gave way to one with audio; reconnect."
_UNFINISHED_MESSAGES = (
    "The server is at its limit of memory for unfinished messages; retry later, or set"
    " --max-memory-mb."
)


class Reaper:
    def __init__(self, limiter: Limiter, engine_bytes: int = 0) -> None:
        """`engine_bytes` is the most that an engine in this process may grow by."""
        self._limiter = limiter
        self._bytes_without_calls = process.private_bytes() + engine_bytes
        self._short_since: float | None = None

    async def run(self, observe_lag: Callable[[float], None]) -> None:
        """`observe_lag` is told how late each sweep is, which shows how busy the event loop is."""
        while True:
            due = time.monotonic() + _SWEEP_SECONDS
            await asyncio.sleep(_SWEEP_SECONDS)
            now = time.monotonic()
            observe_lag(max(0, now - due))
            self.sweep(now)

    def sweep(self, now: float) -> None:
        self._give_way(self._find_idle(now), now)
        # Measuring memory takes a file descriptor. If none is free, a later sweep will get one.
        with suppress(OSError):
            self._watch_memory(now)

    def _find_idle(self, now: float) -> list[Lease]:
        """The calls that may give way. Those past the limit on idle time are ended here."""
        idle = []
        for lease in self._limiter.leases:
            seconds = lease.idle_seconds(now)
            limit = lease.max_idle_seconds
            if lease.ending:
                # It must not keep what it holds by leaving its last results unread.
                if lease.writing.seconds(now) > min(limit, _GIVE_WAY_SECONDS):
                    lease.writing.interrupt(lease.ending)
            elif seconds > limit:
                message = (
                    f"The client has sent no audio, or read nothing, for {limit:g} s. Keep sending"
                    " audio, even silence, or raise --max-idle-seconds."
                )
                _end(lease, IdleError(message), now)
            elif seconds > _GIVE_WAY_SECONDS:
                lease.set_idle(True)
                idle.append(lease)
            else:
                lease.set_idle(False)
        return idle

    def _give_way(self, idle: list[Lease], now: float) -> None:
        """Ends only as many as it takes to be back within each limit, the longest idle first."""
        for budget in self._limiter.budgets:
            if budget.excess <= 0:
                continue
            for lease in sorted(idle, key=lambda each: -each.idle_seconds(now)):
                if budget.excess > 0 and lease.held(budget):
                    _end(lease, IdleError(_GAVE_WAY), now)

    def _watch_memory(self, now: float) -> None:
        """gRPC and aiohttp show a message only once it is whole, so no budget can count its parts.

        They show as memory that stays in use, and that nothing else explains.
        """
        if not self._is_short_of_memory():
            self._short_since = None
        elif self._short_since is None:
            self._short_since = now
        elif now - self._short_since >= _SHORTAGE_SECONDS:
            self._end_slow_reads(now)

    def _is_short_of_memory(self) -> bool:
        allowed = self._bytes_without_calls + self._max_bytes_for_calls()
        if process.private_bytes() <= allowed:
            return False
        process.return_freed()
        return process.private_bytes() > allowed

    def _max_bytes_for_calls(self) -> int:
        budgets = self._limiter.budgets
        counted = _COPIES * budgets.memory.used_here
        queued = _BYTES_PER_SAMPLE * budgets.queue.used_here
        live = _BYTES_PER_STREAM * budgets.streams.holds
        arriving = budgets.memory.limit // 4 // self._limiter.capacity.workers
        return counted + queued + live + max(arriving, _MIN_ARRIVING_BYTES)

    def _end_slow_reads(self, now: float) -> None:
        """Those of the one caller that has the most."""
        by_caller: defaultdict[int, list[Lease]] = defaultdict(list)
        for lease in self._limiter.leases:
            if lease.reading.seconds(now) > _SLOW_READ_SECONDS:
                by_caller[lease.caller].append(lease)
        suspects = max(by_caller.values(), key=len, default=[])
        if len(suspects) >= _ENOUGH_TO_BLAME:
            for lease in suspects:
                lease.end(OverloadedError(_UNFINISHED_MESSAGES))
            # Their memory takes a moment to come back, and no one else must be blamed for it.
            self._short_since = None


def _end(lease: Lease, error: ParaserveError, now: float) -> None:
    lease.end(error)
    if lease.writing.seconds(now) > _BLOCKED_WRITE_SECONDS:
        lease.writing.interrupt(error)
