"""Sends audio at the pace of speech."""

import asyncio
import time
from collections.abc import AsyncIterable, AsyncIterator

from paraserve.types import RawFormat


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
