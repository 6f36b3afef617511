"""Transcribes one live stream."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterable
from contextlib import ExitStack, aclosing, closing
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

BREAKS = InvalidRequestError, TooLargeError, OverloadedError, IdleError, UnavailableError
"""A stream that ends in one of these errors first gets the finals for what was read."""

_RANGES = {"end_silence_ms": (100, 10_000), "max_sentence_ms": (1_000, 30_000)}


def check_options(options: LiveOptions) -> None:
    for name, (lowest, highest) in _RANGES.items():
        if not lowest <= getattr(options, name) <= highest:
            raise InvalidRequestError(f"{name} must be {lowest} to {highest}.")


class LiveStream:
    def __init__(self, transcriber: Transcriber, options: LiveOptions, metrics: Metrics) -> None:
        self._transcriber = transcriber
        self._route = transcriber.route
        self._lease = transcriber.lease
        self._options = options
        self._audio_seconds = metrics.audio_seconds.labels(self._route.finals.description.name)
        self._position = 0
        """In samples, since a sum of seconds would depend on the packets' sizes."""
        self._pace = Pace()
        self._tasks = asyncio.TaskGroup()
        """Finals, early finals and an offline model's interims."""
        self._outbox = Outbox(metrics, self._pace, self._tasks)
        self._decoder = PacketDecoder(
            self._route.config.raw,
            self._lease.run,
            self._outbox.warnings,
            separate=self._route.config.separate_channels,
        )
        self._tracks: list[Track] = []
        self._held = ExitStack()
        """A socket's lease may carry one stream after another, so each frees its own holds."""
        self._hotwords = self._held.enter_context(self._lease.hold(self._lease.budgets.memory))

    async def updates(self, packets: AsyncIterable[Packet]) -> AsyncGenerator[Update]:
        """When this is closed, none of the stream's tasks is left."""
        with self._held, closing(self._decoder):
            self._add_track()
            self._lease.priority = Priority.LIVE
            # A generator may be resumed by any task, so it cannot enter the TaskGroup itself.
            owner = asyncio.create_task(self._run(packets))
            try:
                async with aclosing(self._outbox.updates()) as updates:
                    async for update in updates:
                        yield update
            finally:
                if owner.cancel():
                    await asyncio.wait([owner])

    async def _run(self, packets: AsyncIterable[Packet]) -> None:
        try:
            async with self._tasks:
                await self._read(packets)
        except ExceptionGroup as failures:
            self._outbox.fail(failures.exceptions[0])  # Unwrapped, so that it keeps its status.
        except asyncio.CancelledError:
            # If anyone is still reading the updates, they must not seem to be complete.
            self._outbox.fail(UnavailableError("The stream was cancelled before its end."))
            raise
        finally:
            self._outbox.end()

    async def _read(self, packets: AsyncIterable[Packet]) -> None:
        """Errors go to the outbox, since the TaskGroup would cancel the finals before them."""
        try:
            try:
                await self._feed_tracks(packets)
            except BREAKS as error:
                self._outbox.fail(error)
            for track in self._tracks:
                try:
                    await track.finalise("end")
                except BREAKS as error:
                    self._outbox.fail(error)
        except Exception as error:
            self._outbox.fail(error)
        finally:
            for track in self._tracks:
                track.close()

    async def _feed_tracks(self, packets: AsyncIterable[Packet]) -> None:
        async with aclosing(self._inputs(packets)) as inputs:
            async for each in inputs:
                if isinstance(each, Finalise):
                    for track in self._tracks:
                        await track.finalise("request")
                elif isinstance(each, Reconfigure):
                    for track in self._tracks:
                        await track.reconfigure(self._transcriber, self._options)
                else:
                    await self._take_in(each)

    async def _inputs(
        self, packets: AsyncIterable[Packet]
    ) -> AsyncGenerator[Floats | Finalise | Reconfigure]:
        """Blocks of samples, and the client's requests in their places among them."""
        try:
            hotwords = self._route.config.hotwords
            if hotwords:
                yield await self._accept(Reconfigure(hotwords))
            asked_at = time.monotonic()
            async for packet in packets:
                self._pace.waited += time.monotonic() - asked_at
                if isinstance(packet, Finalise):
                    yield self._decoder.flush()
                    yield packet
                elif isinstance(packet, Reconfigure):
                    yield self._decoder.flush()
                    yield await self._accept(packet)
                elif audio := as_bytes(packet):
                    self._lease.note_audio()
                    if not self._decoder.hold(audio, self._samples_until_due):
                        async for block in self._decoder.decode(audio):
                            yield block
                asked_at = time.monotonic()
            self._pace.waited += time.monotonic() - asked_at
            async for block in self._decoder.finish():
                yield block
        except BREAKS as error:
            self._outbox.fail(error)
            async for block in self._decoder.salvage():
                yield block

    async def _accept(self, change: Reconfigure) -> Reconfigure:
        """Checks the change, and makes it the stream's own. The tracks have yet to be told."""
        options = self._options
        if change.end_silence_ms is not None:
            options = replace(options, end_silence_ms=change.end_silence_ms)
        if change.max_sentence_ms is not None:
            options = replace(options, max_sentence_ms=change.max_sentence_ms)
        check_options(options)
        if change.hotwords is not None:
            self._transcriber = await self._transcriber.with_hotwords(
                change.hotwords, self._hotwords, self._outbox.warnings, self._position / SAMPLE_RATE
            )
        self._options = options
        return change

    async def _take_in(self, block: Floats) -> None:
        """`block` is [samples, tracks]."""
        while len(self._tracks) < block.shape[1]:
            self._add_track()
        self._position += len(block)
        seconds = len(block) / SAMPLE_RATE
        self._audio_seconds.inc(block.size / SAMPLE_RATE)
        self._lease.usage.audio_seconds += seconds
        self._pace.advance(seconds)
        self._lease.priority = Priority.LIVE if self._pace.is_live else Priority.FILE
        while len(block):
            size = min(len(block), self._samples_until_due)
            for index, track in enumerate(self._tracks):
                await track.step(block[:size, index])
            block = block[size:]
            if len(block) >= STEP:
                await asyncio.sleep(0)  # A long packet must not keep other streams waiting.

    def _add_track(self) -> None:
        route = self._route
        interims = route.interims.description if self._options.interim_results else None
        self._held.enter_context(self._lease.hold_stream(route.finals.description, interims))
        channel = len(self._tracks) + 1 if route.config.separate_channels else 0
        track = Track(channel, self._transcriber, self._options, self._outbox, self._tasks)
        self._tracks.append(track)

    @property
    def _samples_until_due(self) -> int:
        return min([track.samples_until_due for track in self._tracks])
