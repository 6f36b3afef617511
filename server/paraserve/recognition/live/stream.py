"""Transcribes one live stream."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterable
from contextlib import ExitStack, closing
from dataclasses import replace

from paraserve.audio.packets import PacketDecoder
from paraserve.errors import (
    IdleError,
    InvalidRequestError,
    OverloadedError,
    TooLargeError,
    UnavailableError,
)
from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.messages.jobs import Priority
from paraserve.metrics import Metrics
from paraserve.recognition.live.outbox import Outbox
from paraserve.recognition.live.pace import Pace
from paraserve.recognition.live.track import STEP, Track
from paraserve.recognition.transcriber import Transcriber
from paraserve.types import Finalise, LiveOptions, Packet, Reconfigure, Update, as_bytes

_BREAKS = InvalidRequestError, TooLargeError, OverloadedError, IdleError, UnavailableError


_RANGES = {"end_silence_ms": (100, 10_000), "max_sentence_ms": (1_000, 30_000)}


def check_options(options: LiveOptions) -> None:
    for name, (lowest, highest) in _RANGES.items():
        if not lowest <= getattr(options, name) <= highest:
            raise InvalidRequestError(f"{name} must be {lowest} to {highest}.")


class LiveStream:
    def __init__(self, transcriber: Transcriber, options: LiveOptions, metrics: Metrics) -> None:
        self._transcriber, route = transcriber, transcriber.route
        self._options = options
        self._count_seconds = metrics.audio_seconds.labels(route.finals.description.name).inc
        self._lease, self._pace = transcriber.lease, Pace()
        self._outbox = Outbox(metrics, self._pace)
        self._decoder = PacketDecoder(
            route.config.raw,
            self._lease.run,
            self._outbox.warnings,
            separate=route.config.separate_channels,
        )
        self._tracks: list[Track] = []
        self._held = ExitStack()
        self._hotwords = self._held.enter_context(self._lease.hold(self._lease.budgets.memory))

    async def updates(self, packets: AsyncIterable[Packet]) -> AsyncGenerator[Update]:
        with self._held as held:
            held.callback(self._decoder.close)
            held.callback(self._outbox.abandon)
            self._add_track()
            self._lease.priority = Priority.LIVE
            if hotwords := self._transcriber.route.config.hotwords:
                await self._reconfigure(Reconfigure(hotwords))
            reader = asyncio.create_task(self._read(packets))
            try:
                async for update in self._outbox.updates():
                    yield update
            finally:
                reader.cancel()

    async def _read(self, packets: AsyncIterable[Packet]) -> None:
        try:
            try:
                await self._take_packets(packets)
            except _BREAKS as error:
                # What was said before the stream broke off still gets its final.
                self._outbox.fail(error)
                await self._take_in(self._decoder.flush())
            await self._finalise("end")
        except Exception as error:
            self._outbox.fail(error)
        finally:
            self._outbox.end()

    async def _take_packets(self, packets: AsyncIterable[Packet]) -> None:
        asked_at = time.monotonic()
        async for packet in packets:
            self._pace.waited += time.monotonic() - asked_at
            if isinstance(packet, Finalise):
                await self._take_in(self._decoder.flush())
                await self._finalise("request")
            elif isinstance(packet, Reconfigure):
                await self._take_in(self._decoder.flush())
                await self._reconfigure(packet)
            elif audio := as_bytes(packet):
                self._lease.note_audio()
                if not self._decoder.hold(audio, self._room):
                    async for block in self._decoder.decode(audio):
                        await self._take_in(block)
            asked_at = time.monotonic()
        self._pace.waited += time.monotonic() - asked_at
        async for block in self._decoder.finish():
            await self._take_in(block)

    async def _finalise(self, ended_by: str) -> None:
        for track in self._tracks:
            await track.finalise(ended_by)

    async def _reconfigure(self, change: Reconfigure) -> None:
        given = {name: value for name in _RANGES if (value := getattr(change, name)) is not None}
        check_options(options := replace(self._options, **given))
        if change.hotwords is not None:
            self._transcriber = await self._transcriber.with_hotwords(
                change.hotwords, self._hotwords, self._outbox.warnings, self._pace.seconds
            )
        self._options = options
        for track in self._tracks:
            await track.reconfigure(self._transcriber, options)

    async def _take_in(self, block: Floats) -> None:
        while len(self._tracks) < block.shape[1]:
            self._add_track()
        self._count_seconds(block.size / SAMPLE_RATE)
        self._pace.advance(seconds := len(block) / SAMPLE_RATE)
        self._lease.usage.audio_seconds += seconds
        self._lease.priority = Priority.LIVE if self._pace.is_live else Priority.FILE
        while len(block):
            size = min(len(block), self._room)
            for index, track in enumerate(self._tracks):
                await track.step(block[:size, index])
            if len(block := block[size:]) >= STEP:
                await asyncio.sleep(0)  # A long packet must not keep other streams waiting.

    def _add_track(self) -> None:
        route = self._transcriber.route
        interims = route.interims.description if self._options.interim_results else None
        self._held.enter_context(self._lease.hold_stream(route.finals.description, interims))
        channel = len(self._tracks) + 1 if route.config.separate_channels else 0
        track = Track(channel, self._transcriber, self._options, self._outbox)
        self._tracks.append(self._held.enter_context(closing(track)))

    @property
    def _room(self) -> int:
        return min([track.room for track in self._tracks])
