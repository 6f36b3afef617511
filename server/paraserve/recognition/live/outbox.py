"""A live stream's results on their way out: finals and events in order, and the newest interim."""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Sequence
from dataclasses import replace
from typing import NamedTuple

from paraserve.audio.warnings import Warnings
from paraserve.errors import (
    IdleError,
    InvalidRequestError,
    OverloadedError,
    TooLargeError,
    UnavailableError,
)
from paraserve.metrics import Metrics
from paraserve.recognition.live.pace import Pace
from paraserve.types import AudioWarning, Segment, Update

BREAKS = InvalidRequestError, TooLargeError, OverloadedError, IdleError, UnavailableError
"""A stream that ends in one of these errors first gets the finals for what was read."""

# Beyond this, the stream stops reading: a fast sender or a slow reader has to wait.
_MAX_FINALS_WAITING = 4


class _Final(NamedTuple):
    channel: int
    result: asyncio.Future[Update | list[AudioWarning]]
    processed_seconds: float
    due_at: float


class Outbox:
    def __init__(self, metrics: Metrics, pace: Pace) -> None:
        self.warnings = Warnings()
        """From the audio's decoder. Each goes out with the first final that is decided after it."""
        self._deferred = Warnings()
        self._metrics, self._pace = metrics, pace
        self._in_order: deque[Update | _Final] = deque()
        self._interims: dict[int, tuple[Update, float]] = {}
        self._news = asyncio.Event()
        self._room = asyncio.Semaphore(_MAX_FINALS_WAITING)
        self._ended = False
        self._error: BaseException | None = None

    def show(self, interim: Update) -> None:
        self._interims[interim.segment.channel] = interim, self._pace.due_at
        self._news.set()

    def announce(self, event: Update) -> None:
        self._in_order.append(event)
        self._news.set()

    async def add_final(
        self, channel: int, final: Awaitable[Update | list[AudioWarning]], processed_seconds: float
    ) -> None:
        """If no final is called for, `final` gives only warnings, which wait for the next one."""
        future = asyncio.ensure_future(final)
        self._in_order.append(_Final(channel, future, processed_seconds, self._pace.due_at))
        self._interims.pop(channel, None)
        self._news.set()
        await self._room.acquire()

    def fail(self, error: BaseException) -> None:
        """The first error is raised at the end, after every final."""
        self._error = self._error or error

    def end(self) -> None:
        self._ended = True
        self._news.set()

    def abandon(self) -> None:
        for each in self._in_order:
            if isinstance(each, _Final):
                each.result.cancel()

    async def updates(self) -> AsyncIterator[Update]:
        showing: dict[int, Segment] = {}
        processed_seconds = 0.0
        while True:
            if isinstance(first := self._in_order[0] if self._in_order else None, Update):
                self._in_order.popleft()
                yield first
            elif first:
                channel, future, processed_seconds, due_at = first
                final, shown = await future, showing.pop(channel, None)
                self._in_order.popleft()
                self._room.release()
                if isinstance(final, Update):
                    self._metrics.final_lag.observe(time.monotonic() - due_at)
                    warnings = self._take_warnings(final.warnings, processed_seconds)
                    yield replace(final, warnings=warnings)
                    continue
                for each in final:
                    self._deferred.merge(each)
                if shown:
                    # A sentence with no words has no final. An empty interim clears its text.
                    yield Update(replace(shown, text=""), False, processed_seconds)
            elif self._ended:
                if rest := self._take_warnings((), math.inf):
                    # The stream's clock must not go back to where the warning starts.
                    end = max(rest[-1].start_seconds, processed_seconds)
                    yield Update(Segment("", end, end), True, end, rest, "end")
                if self._error:
                    raise self._error
                return
            elif self._interims:
                interim, due_at = self._interims.pop(next(iter(self._interims)))
                self._metrics.interim_lag.observe(time.monotonic() - due_at)
                showing[interim.segment.channel] = interim.segment
                yield interim
            else:
                self._news.clear()
                await self._news.wait()

    def _take_warnings(
        self, own: Sequence[AudioWarning], processed_seconds: float
    ) -> tuple[AudioWarning, ...]:
        """A final's own, and those that have waited for it."""
        for each in own:
            self._deferred.merge(each)
        return *self.warnings.take(processed_seconds), *self._deferred.take(math.inf)
