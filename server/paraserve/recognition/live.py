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
from paraserve.recognition.following import ChunkFollower, Follower, RepeatFollower
from paraserve.recognition.islands import hear_speech
from paraserve.recognition.link import ModelLink
from paraserve.recognition.outbox import Outbox
from paraserve.recognition.routing import Route
from paraserve.recognition.segmenter import Piece, Segmenter
from paraserve.recognition.segments import Speech, examine, make_segment, merge
from paraserve.results import Segment, Update
from paraserve.text.words import sentence

T = TypeVar("T")

# A packet up to this size takes less time to decode than to hand to another thread.
_INLINE_BYTES = 16_000
_SLICE_BYTES = 256_000
# The model's evidence is weighed only at multiples of this, so packet sizes cannot matter.
_STEP = SAMPLE_RATE // 10
# A model is less exact about where a word ends than the sound is.
_EVIDENCE_MARGIN = SAMPLE_RATE // 5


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
                    await self._take_in(self._decoder.decode(packet))
                else:
                    for start in range(0, len(packet), _SLICE_BYTES):
                        part = packet[start : start + _SLICE_BYTES]
                        await self._take_in(await self._off_loop(self._decoder.decode, part))
            await self._finalise(self._decoder.finish(), always_answer=False)
        except Exception as error:  # Raised to the caller, after the finals that came before it.
            self._outbox.end(error)
        finally:
            self._outbox.end()

    async def _finalise(self, rest: Floats, *, always_answer: bool) -> None:
        await self._take_in(rest)
        for piece in self._segmenter.judge():
            await self._close(piece)
        await self._close(self._segmenter.cut(), always_answer=always_answer)

    async def _take_in(self, samples: Floats) -> None:
        segmenter = self._segmenter
        self._count_seconds(len(samples) / SAMPLE_RATE)
        while len(samples):
            size = _STEP - segmenter.position % _STEP
            for piece in segmenter.push_lazily(samples[:size], _STEP):
                await self._close(piece)
            if segmenter.in_sentence:
                await self._follow_sentence()
            if len(samples := samples[size:]) >= _STEP:
                await asyncio.sleep(0)  # A long packet must not keep other streams waiting.

    async def _follow_sentence(self) -> None:
        segmenter, follower = self._segmenter, self._follow(self._segmenter.start)
        await follower.advance(segmenter.settled(follower.position))
        if segmenter.position % _STEP == 0:
            quiet = self._options.end_silence_ms * SAMPLE_RATE // 1000 + _EVIDENCE_MARGIN
            words_end = await follower.words_stopped(quiet)
            for piece in [] if words_end is None else segmenter.cut_after_words(words_end):
                await self._close(piece)

    async def _close(self, piece: Piece, *, always_answer: bool = False) -> None:
        follower = self._follow(piece.start) if self._route.finals.info.streaming else None
        tokens = await follower.finish(piece) if isinstance(follower, ChunkFollower) else None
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
        model, config = self._route.finals, self._route.config
        speech, segments = await self._off_loop(examine, piece), []
        if tokens is None:
            segments = await hear_speech(speech, model, Priority.LIVE, config) if speech else []
        elif speech or inherits:
            speech = speech or Speech(piece, np.ones(1, np.bool_))
            segments = [make_segment(speech, tokens, model, word_times=config.word_times)]
        if segments := [segment for segment in segments if segment.text]:
            return merge(segments)
        seconds = piece.end / SAMPLE_RATE
        return Segment("", seconds, seconds) if always_answer else None

    def _follow(self, start: int) -> Follower:
        if not self._follower:
            self._sentence_start, model = start, self._route.interims
            show = self._show if self._options.interim_results else None
            self._follower = (
                ChunkFollower(model, start, show)
                if model.info.streaming
                else RepeatFollower(model, start, self._route.config, show)
            )
        return self._follower

    def _stop_following(self) -> None:
        if self._follower:
            self._follower.close()
        self._follower = None

    def _show(self, model: ModelLink, tokens: Tokens, position: int) -> None:
        if words := model.spell(tokens):
            start, end = self._sentence_start / SAMPLE_RATE, position / SAMPLE_RATE
            self._outbox.show(Update(Segment(sentence(words), start, end), False, end))

    async def _off_loop(self, function: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(
            self._executor, function, *arguments
        )
