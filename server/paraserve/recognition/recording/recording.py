"""Transcribes a finished recording of any length."""

import asyncio
import math
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from typing import IO, NamedTuple

import numpy as np

from paraserve.audio.level import FRAME_SAMPLES, Flags
from paraserve.audio.warnings import Warnings
from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.messages.jobs import LONGEST_SAMPLES
from paraserve.recognition.decoder import Take
from paraserve.recognition.language_trail import LanguageTrail
from paraserve.recognition.pieces import Piece
from paraserve.recognition.recording.packer import Packer
from paraserve.recognition.recording.reader import SPAN_SAMPLES, Reader, Span
from paraserve.recognition.recording.results import Results
from paraserve.recognition.transcriber import Heard, Transcriber
from paraserve.recognition.vad import find_speech
from paraserve.tasks import task_group
from paraserve.text.languages import main_language
from paraserve.text.words import channel_text, join
from paraserve.types import Progress, Transcript, in_order

_MAX_PIECES_AHEAD = 64
# A span is held as it was read, by track, and as pieces. No later span is larger than the first.
_COPIES = 4
_LARGE_BYTES = 1 << 20
_BYTES_PER_WORD = 400


class _Part(NamedTuple):
    track: int
    piece: Piece
    complete_seconds: float
    """No later piece of this track has a segment that starts before then."""
    expected_samples: float
    """The recording's length, as it seemed when this piece was read."""


class Recording:
    def __init__(
        self,
        file: IO[bytes],
        transcriber: Transcriber,
        warnings: Warnings,
        report: Callable[[Progress], None] | None,
    ) -> None:
        lease = transcriber.lease
        self._transcriber = transcriber
        self._route = transcriber.route
        self._lease = lease
        self._queue = lease.budgets.queue
        self._memory = lease.hold(lease.budgets.memory)
        self._warnings = warnings
        self._reader = Reader(file, self._route.config, warnings, lease.limits.audio_hours)
        self._results = Results(report)
        self._trails: defaultdict[int, LanguageTrail] = defaultdict(LanguageTrail)
        self._result_bytes = 0
        self._unfinished_pieces = 0
        self._has_begun = False
        """From then on, a full queue cannot refuse it."""

    @property
    def decode_seconds(self) -> float:
        return self._reader.decode_seconds

    async def transcribe(self) -> Transcript:
        pending: deque[asyncio.Task[None]] = deque()
        with self._memory:
            async with task_group() as group:
                async for part in self._parts():
                    pending.append(self._start(group, part, pending[-1] if pending else None))
                    while len(pending) > self._max_pieces_ahead():
                        await pending.popleft()
                while pending:
                    await pending.popleft()
        return await self._lease.run_by_size(self._result_bytes, self._transcript)

    def _max_pieces_ahead(self) -> int:
        if self._queue.used > self._queue.limit / 2:
            return 0  # The other half of the queue is for new recordings.
        return min(self._route.finals.description.parallelism + 1, _MAX_PIECES_AHEAD)

    def _start(
        self, group: asyncio.TaskGroup, part: _Part, before: asyncio.Task[None] | None
    ) -> asyncio.Task[None]:
        self._unfinished_pieces += 1
        queued = self._lease.hold(self._queue)
        queued.force(len(part.piece.samples))
        task = group.create_task(self._recognize(part, before))
        task.add_done_callback(lambda _: queued.close())
        return task

    async def _recognize(self, part: _Part, before: asyncio.Task[None] | None) -> None:
        try:
            segments, warnings = await self._hear(part.piece, self._trails[part.track])
        finally:
            # Results go out in order, and so does a failure, which cancels every other piece.
            if before:
                await before
        self._unfinished_pieces -= 1
        for each in warnings:
            self._warnings.merge(each)
        channel = part.track + 1 if self._route.config.separate_channels else 0
        segments = [replace(each, channel=channel) for each in segments]
        size = sum(_BYTES_PER_WORD * (1 + len(each.words)) for each in segments)
        self._result_bytes += size
        self._memory.force(self._memory.amount + size)
        ready = self._results.add(part.track, segments, part.complete_seconds)
        self._results.report(ready, int(part.piece.positions[-1]), part.expected_samples)

    async def _hear(self, piece: Piece, trail: LanguageTrail) -> Heard:
        with trail.next_place() as place:
            if not piece.speech.any():
                return await self._transcriber.transcribe_stray(piece, place)
            take = Take(piece.samples)
            tokens = await self._transcriber.decode(take)
            return await self._transcriber.transcribe(piece, take, tokens, place)

    def _transcript(self) -> Transcript:
        separate = self._route.config.separate_channels
        channels = range(1, self._reader.tracks + 1) if separate else ()
        channel_texts = tuple(channel_text(self._results.segments, each) for each in channels)
        segments = in_order(self._results.segments)
        return Transcript(
            join(segment.text for segment in segments),
            segments,
            self._reader.samples / SAMPLE_RATE,
            self._route.finals.description.name,
            channel_texts,
            tuple(self._warnings.take(math.inf)),
            main_language(segments),
        )

    async def _parts(self) -> AsyncIterator[_Part]:
        span, tracks = await self._first_span()
        model = self._route.finals.description
        short_clip = self._reader.samples <= LONGEST_SAMPLES
        packers = [Packer(model, short_clip=short_clip) for _ in tracks]
        position = 0
        while True:
            for track, audio in enumerate(tracks):
                packer = packers[track]
                for piece in packer.push(audio, last=span.is_last):
                    yield _Part(track, piece, packer.held_from_seconds, span.expected_samples)
            if position and not self._unfinished_pieces:
                # A long silence is progress too.
                self._results.report([], position, span.expected_samples)
            if span.is_last:
                return
            position += SPAN_SAMPLES
            if self._reader.is_quick:
                span = self._reader.read()
            else:
                span = await self._lease.run_bulk(self._reader.read)
            tracks = await self._with_speech(span, position)

    async def _first_span(self) -> tuple[Span, list[Piece]]:
        """Large recordings start a few at a time, since a burst of them would swamp the worker."""
        if self._reader.file_bytes <= _LARGE_BYTES:
            return await self._read_first_span()
        throttle = self._lease.start_throttle
        # It reserves queue space while it waits, so that the rest of a burst is refused early.
        likely_samples = min(SPAN_SAMPLES, self._reader.file_bytes // 2)
        with self._lease.hold(self._queue, likely_samples):
            await throttle.acquire()
        self._has_begun = True
        try:
            return await self._read_first_span()
        finally:
            throttle.release()

    async def _read_first_span(self) -> tuple[Span, list[Piece]]:
        def read() -> Span:
            self._lease.check(self._memory.budget)  # It may have filled while this waited.
            return self._reader.read()

        span = read() if self._reader.is_quick else await self._lease.run(read)
        self._memory.resize(_COPIES * sum(samples.nbytes for samples, _ in span.tracks))
        return span, await self._with_speech(span, 0)

    async def _with_speech(self, span: Span, position: int) -> list[Piece]:
        """Each track of the span that starts at `position`, with its speech found."""
        tracks = []
        for samples, sound in span.tracks:
            speech = await self._find_speech(samples, sound, span.context)
            positions = position + np.arange(len(speech)) * FRAME_SAMPLES
            new_sound = sound[span.context // FRAME_SAMPLES :]
            tracks.append(Piece(samples[span.context :], speech, new_sound, positions))
        if tracks:
            self._lease.usage.audio_seconds += len(tracks[0].samples) / SAMPLE_RATE
        return tracks

    async def _find_speech(self, samples: Floats, sound: Flags, context: int) -> Floats:
        """Only a recording's first work can be refused, so one that has begun is never lost."""
        if not self._has_begun and sound.any():
            self._lease.check(self._queue, len(samples))
            self._has_begun = True
        with self._lease.hold(self._queue) as queued:
            queued.force(len(samples))
            return await find_speech(self._route, samples, sound, context)
