"""Feeds audio to a coroutine: from a blocking reader, or at the pace of speech."""

import asyncio
import threading
import time
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from concurrent.futures import Future
from typing import TypeVar

from paraserve.config import RawFormat

T = TypeVar("T")


async def in_thread(items: Iterator[T]) -> AsyncIterator[T]:
    """Reads on daemon threads, so that a read from a silent pipe cannot hold up the exit."""

    def read(result: Future[list[T]]) -> None:
        if result.set_running_or_notify_cancel():
            try:
                result.set_result([next(items)])
            except StopIteration:
                result.set_result([])
            except Exception as error:
                result.set_exception(error)

    while True:
        result: Future[list[T]] = Future()
        threading.Thread(target=read, args=(result,), daemon=True).start()
        if not (found := await asyncio.wrap_future(result)):
            return
        yield found[0]


async def paced(
    blocks: AsyncIterable[bytes], raw: RawFormat, packet_ms: int = 100, started: float | None = None
) -> AsyncIterator[bytes]:
    """Each packet is due when its last sample would have been spoken, counting from `started`."""
    frame_bytes = raw.frame_bytes
    packet_bytes = max(1, raw.sample_rate * packet_ms // 1000) * frame_bytes
    started, sent = started or time.monotonic(), 0
    async for block in blocks:
        for start in range(0, len(block), packet_bytes):
            packet = block[start : start + packet_bytes]
            sent += len(packet)
            await asyncio.sleep(started + sent / frame_bytes / raw.sample_rate - time.monotonic())
            yield packet
