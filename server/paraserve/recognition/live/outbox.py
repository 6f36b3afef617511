"""A live stream's results on their way out: finals and events in order, and the newest interim."""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from paraserve.audio.warnings import Warnings
from paraserve.errors import UnavailableError
from paraserve.metrics import Metrics
from paraserve.recognition.live.pace import Pace
from paraserve.types import AudioWarning, Segment, Update

# Beyond this, the stream stops reading: a fast sender or a slow reader has to wait.
_MAX_FINALS_WAITING = 4

FinalOrWarnings = Update | list[AudioWarning]
"""Audio that calls for no final gives only warnings, which wait for the next one."""
Decode = Callable[[], Awaitable[FinalOrWarnings]]


class _Final(NamedTuple):
    channel: int
    task: asyncio.Task[FinalOrWarnings | Exception]
    processed_seconds: float
    due_at: float


class Outbox:
    def __init__(self, metrics: Metrics, pace: Pace, tasks: asyncio.TaskGroup) -> None:
        self.warnings = Warnings()
        """From the audio's decoder. Each goes out with the first final that is decided after it."""
        self._deferred = Warnings()
        """From audio that had no final. They go out with the next one."""
        self._metrics = metrics
        self._pace = pace
        self._tasks = tasks
        self._in_order: deque[Update | _Final] = deque()
        self._interims: dict[int, tuple[Update, float]] = {}
        """By channel: the newest that has not gone out, and when it was due."""
        self._showing: dict[int, Segment] = {}
        """By channel: the interim that the client has."""
        self._processed_seconds = 0.0
        self._news = asyncio.Event()
        self._capacity = asyncio.Semaphore(_MAX_FINALS_WAITING)
        self._ended = False
        self._error: BaseException | None = None

    def show(self, interim: Update) -> None:
        self._interims[interim.segment.channel] = interim, self._pace.due_at
        self._news.set()

    def announce(self, event: Update) -> None:
        self._in_order.append(event)
        self._news.set()

    async def add_final(self, channel: int, decode: Decode, processed_seconds: float) -> None:
        """Starts to decode it, and then waits while too many finals have not gone out."""
        task = self._tasks.create_task(self._outcome_of(decode))
        self._in_order.append(_Final(channel, task, processed_seconds, self._pace.due_at))
        self._interims.pop(channel, None)
        await self._capacity.acquire()

    def fail(self, error: BaseException) -> None:
        """It is raised after every final. A later error replaces it, as that may have cost one."""
        self._error = error

    def end(self) -> None:
        """Call once the stream's tasks have all ended."""
        self._ended = True
        self._news.set()

    async def updates(self) -> AsyncGenerator[Update]:
        while True:
            first = self._in_order[0] if self._in_order else None
            if isinstance(first, Update):
                self._in_order.popleft()
                yield first
            elif first and first.task.done():
                self._in_order.popleft()
                self._capacity.release()
                update = self._deliver(first)
                if update:
                    yield update
            elif self._ended:
                break
            elif self._interims and not first:
                yield self._take_interim()
            else:
                self._news.clear()
                await self._news.wait()
        warnings = self._take_warnings((), math.inf)
        if warnings:
            # The stream's clock must not go back to where the warning starts.
            end = max(warnings[-1].start_seconds, self._processed_seconds)
            yield Update(Segment("", end, end), True, end, warnings, "end")
        if self._error:
            raise self._error

    async def _outcome_of(self, decode: Decode) -> FinalOrWarnings | Exception:
        """If it raised the error, its TaskGroup would cancel the finals before this one too."""
        try:
            return await decode()
        except Exception as error:
            return error
        finally:
            self._news.set()

    def _deliver(self, final: _Final) -> Update | None:
        if final.task.cancelled():
            raise self._error or UnavailableError("A final was cancelled, so the stream ends here.")
        outcome = final.task.result()
        if isinstance(outcome, Exception):
            raise outcome
        self._processed_seconds = final.processed_seconds
        shown = self._showing.pop(final.channel, None)
        if isinstance(outcome, Update):
            self._metrics.final_lag.observe(time.monotonic() - final.due_at)
            warnings = self._take_warnings(outcome.warnings, final.processed_seconds)
            return replace(outcome, warnings=warnings)
        for warning in outcome:
            self._deferred.merge(warning)
        if shown:  # With no final to replace its text, an empty interim clears it.
            return Update(replace(shown, text=""), False, final.processed_seconds)
        return None

    def _take_interim(self) -> Update:
        channel = next(iter(self._interims))
        interim, due_at = self._interims.pop(channel)
        self._metrics.interim_lag.observe(time.monotonic() - due_at)
        self._showing[channel] = interim.segment
        return interim

    def _take_warnings(
        self, own: Sequence[AudioWarning], processed_seconds: float
    ) -> tuple[AudioWarning, ...]:
        """A final's own, and those that have waited for it."""
        for each in own:
            self._deferred.merge(each)
        return *self.warnings.take(processed_seconds), *self._deferred.take(math.inf)
