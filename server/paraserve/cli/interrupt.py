"""Ctrl-C ends the audio instead of the program, so that what was said is still printed."""

import asyncio
import signal
from collections.abc import AsyncIterator


class Interrupt:
    def __init__(self) -> None:
        self.event = asyncio.Event()
        loop = asyncio.get_running_loop()

        def handle(*_: object) -> None:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            loop.call_soon_threadsafe(self.event.set)

        signal.signal(signal.SIGINT, handle)

    async def ends(self, packets: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        stop = asyncio.ensure_future(self.event.wait())
        try:
            while True:
                packet = asyncio.ensure_future(anext(packets))
                await asyncio.wait([packet, stop], return_when=asyncio.FIRST_COMPLETED)
                if stop.done():
                    packet.cancel()
                    return
                try:
                    yield packet.result()
                except StopAsyncIteration:
                    return
        finally:
            stop.cancel()
