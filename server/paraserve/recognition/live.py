"""Transcribes one live stream."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Callable
from concurrent.futures import Executor
from typing import TypeVar

import numpy as np

from paraserve.arrays import SAMPLE_RATE, Floats
from paraserve.audio.pcm import PcmDecoder
from paraserve.config import Finalise, LiveOptions
from paraserve.jobs import Priority, Tokens
from paraserve.recognition.following import ChunkFollower, Follower, InBackground, RepeatFollower
from paraserve.recognition.link import ModelLink
from paraserve.recognition.outbox import Outbox
from paraserve.recognition.routing import Route
from paraserve.recognition.segmenter import Piece, Segmenter
from paraserve.recognition.segments import Speech, examine, make_segment
from paraserve.results import Segment, Update
from paraserve.text.words import sentence

T = TypeVar("T")

# A packet up to this size takes less time to process than to hand to another thread.
_INLINE_BYTES = 16_000
_SLICE_BYTES = 256_000


class LiveStream:
    def __init__(
        self,
        route: Route,
        options: LiveOptions,
        executor: Executor,
        count_seconds: Callable[[float], None],
    ) -> None:
        self._route = route
        self._options = options
        self._executor = executor
        self._count_seconds = count_seconds
        self._decoder = PcmDecoder(route.config.raw)
        self._segmenter = Segmenter(options)
        self._outbox = Outbox()
        self._follower: Follower | None = None
        self._sentence_start = 0
        self._last_cut_forced = False

    async def updates(self, packets: AsyncIterable[bytes | Finalise]) -> AsyncGenerator[Update]:
        reader = asyncio.create_task(self._read(packets))
        try:
            async for update in self._outbox.updates():
                yield update
        finally:
            reader.cancel()
            self._outbox.abandon()
            self._stop_following()

    async def _read(self, packets: AsyncIterable[bytes | Finalise]) -> None:
        try:
            async for packet in packets:
                if isinstance(packet, Finalise):
                    await self._finalise(self._decoder.flush(), always_answer=True)
                elif len(packet) <= _INLINE_BYTES:
                    await self._advance(self._take_in(packet))
                else:
                    for start in range(0, len(packet), _SLICE_BYTES):
                        part = packet[start : start + _SLICE_BYTES]
                        await self._advance(await self._off_loop(self._take_in, part))
            await self._finalise(self._decoder.finish(), always_answer=False)
        except Exception as error:  # Raised to the caller, after the finals that came before it.
            self._outbox.end(error)
        finally:
            self._outbox.end()

    def _take_in(self, packet: bytes) -> list[Piece]:
        samples = self._decoder.decode(packet)
        if not len(samples):
            return []
        self._count_seconds(len(samples) / SAMPLE_RATE)
        return self._segmenter.push(samples)

    async def _finalise(self, rest: Floats, *, always_answer: bool) -> None:
        for piece in self._segmenter.push(rest):
            await self._close(piece)
        await self._close(self._segmenter.cut(), always_answer=always_answer)

    async def _advance(self, pieces: list[Piece]) -> None:
        for piece in pieces:
            await self._close(piece)
        if self._segmenter.in_sentence and (follower := self._follow(self._segmenter.start)):
            follower.push(self._segmenter.settled(follower.position))
            if follower.ready:
                await follower.advance()

    async def _close(self, piece: Piece, *, always_answer: bool = False) -> None:
        tokens = None
        follower = self._follow(piece.start) if self._route.finals.info.streaming else None
        if isinstance(follower, ChunkFollower):
            follower.push(piece.heard[follower.position - piece.start :])
            tokens = await follower.finish(piece)
        # A word spoken just before a forced cut may be decoded after it, in what is only silence.
        inherits = tokens is not None and self._last_cut_forced
        if tokens is None or not piece.forced:
            self._stop_following()
        self._sentence_start, self._last_cut_forced = piece.end, piece.forced
        final = self._final(piece, tokens, inherits=inherits, always_answer=always_answer)
        await self._outbox.add_final(final, piece.decided_at / SAMPLE_RATE)

    async def _final(
        self, piece: Piece, tokens: Tokens | None, *, inherits: bool, always_answer: bool
    ) -> Segment | None:
        model, word_times = self._route.finals, self._route.config.word_times
        speech = await self._off_loop(examine, piece)
        if speech := speech or (Speech(piece, np.ones(1, np.bool_)) if inherits else None):
            tokens = tokens or await model.hear(piece.samples, Priority.FINAL, self._route.config)
            if (segment := make_segment(speech, tokens, model, word_times=word_times)).text:
                return segment
        seconds = piece.end / SAMPLE_RATE
        return Segment("", seconds, seconds) if always_answer else None

    def _follow(self, start: int) -> Follower | None:
        if self._follower:
            return self._follower
        self._sentence_start = start
        finals, interims = self._route.finals, self._route.interims
        if finals.info.streaming:
            self._follower = ChunkFollower(finals, start, Priority.FINAL, self._show)
        elif self._options.interim_results:
            self._follower = InBackground(
                ChunkFollower(interims, start, Priority.INTERIM, self._show)
                if interims.info.streaming
                else RepeatFollower(interims, start, self._route.config, self._show)
            )
        return self._follower

    def _stop_following(self) -> None:
        if self._follower:
            self._follower.close()
        self._follower = None

    def _show(self, model: ModelLink, tokens: Tokens, position: int) -> None:
        if self._options.interim_results and (words := model.spell(tokens)):
            start, end = self._sentence_start / SAMPLE_RATE, position / SAMPLE_RATE
            self._outbox.show(Update(Segment(sentence(words), start, end), False, end))

    async def _off_loop(self, function: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(
            self._executor, function, *arguments
        )
