"""Ctrl-C ends the audio instead of the program, so that what was said is still printed."""

import asyncio
import signal
from collections.abc import AsyncIterator

from paraserve import process


class Interrupt:
    def __init__(self) -> None:
        self.event = asyncio.Event()
        loop = asyncio.get_running_loop()

        def handle(*_: object) -> None:
            process.exit_on(signal.SIGINT)  # A second Ctrl-C ends the program.
            loop.call_soon_threadsafe(self.event.set)

        signal.signal(signal.SIGINT, handle)

    async def ends(self, packets: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """Gives the packets until they end, or until Ctrl-C."""
        while (packet := await self._next(packets)) is not None:
            yield packet

    async def _next(self, packets: AsyncIterator[bytes]) -> bytes | None:
        interrupted = asyncio.create_task(self.event.wait())
        reading = asyncio.ensure_future(anext(packets, None))
        try:
            await asyncio.wait([reading, interrupted], return_when=asyncio.FIRST_COMPLETED)
            return None if interrupted.done() else reading.result()
        finally:
            reading.cancel()
            interrupted.cancel()
            await asyncio.gather(reading, interrupted, return_exceptions=True)
