"""Decodes a live stream of any format, from packets of any size."""

import asyncio
import contextlib
import io
import queue
from collections.abc import AsyncIterator, Awaitable, Callable
from types import SimpleNamespace

import numpy as np

from paraserve import process
from paraserve.audio.pcm import PcmDecoder
from paraserve.audio.warnings import Warnings
from paraserve.audio.wav import NotPcmError
from paraserve.errors import InvalidRequestError
from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.types import RawFormat

# A packet up to this size takes less time to decode than to hand to another thread.
_INLINE_BYTES = 16_000
_SLICE_BYTES = 256_000
_MAX_SAMPLES_HELD = 4 * SAMPLE_RATE

OffLoop = Callable[[Callable[[bytes], Floats], bytes], Awaitable[Floats]]


class PacketDecoder:
    def __init__(
        self, raw: RawFormat | None, off_loop: OffLoop, warnings: Warnings, *, separate: bool
    ) -> None:
        self._warnings = warnings
        self._pcm = PcmDecoder(raw, warnings, separate=separate)
        self._off_loop = off_loop
        self._separate = separate
        self._compressed: _Compressed | None = None

    def hold(self, packet: bytes, wanted: int) -> bool:
        """Buffers the packet and returns True, if fewer than `wanted` samples are then waiting."""
        return self._pcm.hold(packet, wanted)

    async def decode(self, packet: bytes) -> AsyncIterator[Floats]:
        """Blocks of bounded size, however much audio the packet holds."""
        done = 0
        try:
            while not self._compressed and done < len(packet):
                part, done = packet[done : done + _SLICE_BYTES], done + _SLICE_BYTES
                if len(part) <= _INLINE_BYTES:
                    yield self._pcm.decode(part)
                else:
                    yield await self._off_loop(self._pcm.decode, part)
        except NotPcmError as error:
            self._compressed = _Compressed(self._warnings, separate=self._separate)
            packet, done = error.opening + packet[done:], 0
        if self._compressed and done < len(packet):
            async for block in self._compressed.decode(packet):
                yield block

    def flush(self) -> Floats:
        """What has been held back. A codec cannot give up an unfinished frame."""
        return self._pcm.flush()

    async def finish(self) -> AsyncIterator[Floats]:
        if self._compressed:
            async for block in self._compressed.decode(b""):
                yield block
        else:
            yield self._pcm.finish()

    async def salvage(self) -> AsyncIterator[Floats]:
        """All that can still be decoded, for a stream that broke off before its end."""
        if not self._compressed:
            yield self._pcm.flush()
            return
        # The stream has its error already, and audio that is cut short may well give another.
        with contextlib.suppress(InvalidRequestError):
            async for block in self._compressed.decode(b""):
                yield block

    def close(self) -> None:
        if self._compressed:
            self._compressed.close()


class _Compressed:
    """FFmpeg pulls its input, so it gets a thread. That runs only while the stream waits for it."""

    def __init__(self, warnings: Warnings, *, separate: bool) -> None:
        self._loop = asyncio.get_running_loop()
        self._packets: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._results: asyncio.Queue[Floats | Exception | None] = asyncio.Queue()
        self._block_taken = queue.SimpleQueue[None]()
        self._packet: io.BytesIO | None = None
        self._blocks: list[Floats] = []
        self._at_end = self._closed = self._failed = False
        process.start_thread("audio", self._work, warnings, separate)

    async def decode(self, packet: bytes) -> AsyncIterator[Floats]:
        """An empty packet ends the audio."""
        if self._failed:
            return  # The thread has ended, and would never answer.
        self._packets.put(packet)
        while (result := await self._results.get()) is not None:
            if isinstance(result, Exception):
                self._failed = True
                raise result
            yield result
            self._block_taken.put(None)

    def close(self) -> None:
        self._closed = True
        self._packets.put(b"")
        self._block_taken.put(None)

    def _work(self, warnings: Warnings, separate: bool) -> None:
        from paraserve.audio.containers import decode_container  # Slow to load.

        held = 0
        try:
            for block in decode_container(
                SimpleNamespace(read=self._read), warnings, separate=separate
            ):
                if self._closed:
                    return
                held = len(block) + (held if self._blocks else 0)
                self._blocks.append(block)
                if held >= _MAX_SAMPLES_HELD:
                    self._hand_over()
            while self._read(_SLICE_BYTES):
                pass  # Tags after the sound.
        except Exception as error:
            self._hand_over()
            self._post(error)
        else:
            self._hand_over()
            self._post(None)

    def _read(self, size: int) -> bytes:
        while not (self._at_end or self._closed):
            if self._packet:
                if data := self._packet.read(size):
                    return data
                self._hand_over()
                self._post(None)
            packet = self._packets.get()
            self._packet, self._at_end = io.BytesIO(packet), not packet
        return b""

    def _hand_over(self) -> None:
        if self._blocks and not self._closed:
            self._post(np.concatenate(self._blocks))
            self._blocks = []
            self._block_taken.get()

    def _post(self, result: Floats | Exception | None) -> None:
        with contextlib.suppress(RuntimeError):  # The loop may have closed.
            self._loop.call_soon_threadsafe(self._results.put_nowait, result)
