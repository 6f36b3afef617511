"""Transcribes one live stream."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterable, Callable

from paraserve.audio.packets import PacketDecoder
from paraserve.errors import (
    IdleError,
    InvalidRequestError,
    OverloadedError,
    TooLargeError,
    UnavailableError,
)
from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.metrics import Metrics
from paraserve.recognition.outbox import Outbox
from paraserve.recognition.pace import Pace
from paraserve.recognition.pools import Pool
from paraserve.recognition.track import STEP, Track
from paraserve.recognition.transcriber import Transcriber
from paraserve.types import Finalise, LiveOptions, Update

_BREAKS = InvalidRequestError, TooLargeError, OverloadedError, IdleError, UnavailableError


class LiveStream:
    def __init__(
        self,
        transcriber: Transcriber,
        options: LiveOptions,
        metrics: Metrics,
        admit_track: Callable[[], None],
    ) -> None:
        """`admit_track` is called for each track after the first."""
        self._transcriber, route = transcriber, transcriber.route
        self._options = options
        self._count_seconds = metrics.audio_seconds.labels(route.finals.description.name).inc
        self._admit_track = admit_track
        config = route.config
        self._account, self._pace = transcriber.account, Pace()
        self._outbox = Outbox(metrics, self._pace)
        self._decoder = PacketDecoder(
            config.raw,
            self._account.off_loop,
            self._outbox.warnings,
            separate=config.separate_channels,
        )
        self._tracks: list[Track] = []
        self._add_track()

    async def updates(self, packets: AsyncIterable[bytes | Finalise]) -> AsyncGenerator[Update]:
        reader = asyncio.create_task(self._read(packets))
        try:
            async for update in self._outbox.updates():
                yield update
        finally:
            reader.cancel()
            self._outbox.abandon()
            self._decoder.close()
            for track in self._tracks:
                track.close_interims()

    async def _read(self, packets: AsyncIterable[bytes | Finalise]) -> None:
        try:
            try:
                await self._take_packets(packets)
            except _BREAKS as error:
                # What was said before the stream broke off still gets its final.
                self._outbox.fail(error)
                await self._take_in(self._decoder.flush())
            await self._finalise(always_answer=False)
        except Exception as error:
            self._outbox.fail(error)
        finally:
            self._outbox.end()

    async def _take_packets(self, packets: AsyncIterable[bytes | Finalise]) -> None:
        asked_at = time.monotonic()
        async for packet in packets:
            self._pace.waited += time.monotonic() - asked_at
            self._account.sent_audio |= bool(packet)
            if isinstance(packet, Finalise):
                await self._take_in(self._decoder.flush())
                await self._finalise(always_answer=True)
            elif not self._decoder.hold(packet, self._room):
                async for block in self._decoder.decode(packet):
                    await self._take_in(block)
            asked_at = time.monotonic()
        self._pace.waited += time.monotonic() - asked_at
        async for block in self._decoder.finish():
            await self._take_in(block)

    async def _finalise(self, *, always_answer: bool) -> None:
        for track in self._tracks:
            await track.finalise(always_answer=always_answer)

    async def _take_in(self, block: Floats) -> None:
        while len(self._tracks) < block.shape[1]:
            self._admit_track()
            self._add_track()
        self._count_seconds(block.size / SAMPLE_RATE)
        self._account.audio_seconds += len(block) / SAMPLE_RATE
        self._pace.advance(len(block) / SAMPLE_RATE)
        self._account.pool = Pool.LIVE if self._pace.is_live else Pool.LONG
        while len(block):
            size = min(len(block), self._room)
            for index, track in enumerate(self._tracks):
                await track.step(block[:size, index])
            if len(block := block[size:]) >= STEP:
                await asyncio.sleep(0)  # A long packet must not keep other streams waiting.

    def _add_track(self) -> None:
        channel = len(self._tracks) + 1 if self._transcriber.route.config.separate_channels else 0
        self._tracks.append(Track(channel, self._transcriber, self._options, self._outbox))

    @property
    def _room(self) -> int:
        return min([track.room for track in self._tracks])
