"""A live stream's results on their way out: every final in order, and only the newest interim."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable

from paraserve.results import Segment, Update

# Beyond this, the stream stops reading: a fast sender or a slow reader has to wait.
_MOST_FINALS_WAITING = 4


class Outbox:
    def __init__(self) -> None:
        self._finals: deque[tuple[asyncio.Future[Segment | None], float]] = deque()
        self._interim: Update | None = None
        self._news = asyncio.Event()
        self._room = asyncio.Semaphore(_MOST_FINALS_WAITING)
        self._ended = False
        self._error: BaseException | None = None

    def show(self, interim: Update) -> None:
        self._interim = interim
        self._news.set()

    async def add_final(self, segment: Awaitable[Segment | None], processed_seconds: float) -> None:
        """`segment` gives None if the sentence turns out to hold no words."""
        self._finals.append((asyncio.ensure_future(segment), processed_seconds))
        self._interim = None
        self._news.set()
        await self._room.acquire()

    def end(self, error: BaseException | None = None) -> None:
        """The finals so far are still delivered."""
        self._ended, self._error = True, self._error or error
        self._news.set()

    def abandon(self) -> None:
        for future, _ in self._finals:
            future.cancel()

    async def updates(self) -> AsyncIterator[Update]:
        showing: Segment | None = None
        while True:
            if self._finals:
                future, processed_seconds = self._finals[0]
                segment = await future
                self._finals.popleft()
                self._room.release()
                if segment:
                    yield Update(segment, True, processed_seconds)
                elif showing:
                    # An interim takes the text back, so that finals never depend on what was shown.
                    blank = Segment("", showing.start_seconds, showing.end_seconds)
                    yield Update(blank, False, processed_seconds)
                showing = None
            elif self._error:
                raise self._error
            elif self._ended:
                return
            elif interim := self._interim:
                self._interim, showing = None, interim.segment
                yield interim
            else:
                self._news.clear()
                await self._news.wait()
