"""Transcribes a finished recording of any length."""

import asyncio
import math
import os
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext
from dataclasses import replace
from typing import IO, Any, NamedTuple

import numpy as np

from paraserve.audio.files import decode_file
from paraserve.audio.level import FRAME_SAMPLES, Flags, find_sound
from paraserve.audio.samples import check_duration
from paraserve.audio.warnings import Warnings
from paraserve.audio.wav import HEADER_BYTES, is_plain, is_wav
from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.messages.jobs import LONGEST_SAMPLES
from paraserve.recognition.decoder import Take
from paraserve.recognition.language_trail import LanguageTrail
from paraserve.recognition.pieces import Piece
from paraserve.recognition.recording.packer import Packer
from paraserve.recognition.transcriber import Heard, Transcriber
from paraserve.recognition.vad import BLOCK_SAMPLES, CONTEXT_SAMPLES, find_speech
from paraserve.text.languages import main_language
from paraserve.text.words import channel_text, join
from paraserve.types import Progress, RawFormat, Segment, Transcript, in_order

_MAX_PIECES_AHEAD = 64
# Read and judged at a time. It is more than a short clip, so the first read tells which this is.
_SPAN_SAMPLES = 2 * BLOCK_SAMPLES
# A span is held as it was read, by track, and as pieces. No later span is larger than the first.
_COPIES = 4
_QUICK_BYTES, _LARGE_BYTES = 1 << 18, 1 << 20
_BYTES_PER_WORD = 400


class _Part(NamedTuple):
    track: int
    piece: Piece
    complete_seconds: float
    """No later piece of this track has a segment that starts before then."""


class Recording:
    def __init__(
        self,
        file: IO[bytes],
        transcriber: Transcriber,
        warnings: Warnings,
        report: Callable[[Progress], None] | None,
    ) -> None:
        self.decode_seconds = 0.0
        self._transcriber, self._route = transcriber, transcriber.route
        self._lease = lease = transcriber.lease
        self._queue = lease.budgets.queue
        self._memory = lease.hold(lease.budgets.memory)
        self._separate = self._route.config.separate_channels
        self._most_hours = most_hours = lease.limits.audio_hours
        self._warnings, self._report, self._file = warnings, report, file
        self._start, self._end = file.tell(), file.seek(0, os.SEEK_END)
        file.seek(self._start)
        self._is_quick = _is_quick_to_read(file, self._end - self._start, self._route.config.raw)
        self._blocks = decode_file(
            file,
            self._route.config.raw,
            self._warnings,
            separate=self._separate,
            most_hours=most_hours,
        )
        self._unread: list[Floats] = []
        self._segments: list[Segment] = []
        self._early: defaultdict[int, list[Segment]] = defaultdict(list)
        """By track, the segments of strays that wait for earlier speech."""
        self._trails: defaultdict[int, LanguageTrail] = defaultdict(LanguageTrail)
        self._samples = self._result_bytes = self._position = self._unfinished = 0
        self._share_read = self._fraction = 0.0
        self._tracks = 1
        self._begun = False

    async def transcribe(self) -> Transcript:
        ahead = min(self._route.finals.description.parallelism + 1, _MAX_PIECES_AHEAD)
        pending: deque[asyncio.Task[bool]] = deque()
        try:
            async for part in self._parts():
                before = pending[-1] if pending else None
                pending.append(asyncio.create_task(self._recognize(part, before)))
                self._count_while_queued(pending[-1], len(part.piece.samples))
                # A long recording leaves half of the queue for new ones.
                while len(pending) > (0 if 2 * self._queue.used > self._queue.limit else ahead):
                    await pending.popleft()
            while pending:
                await pending.popleft()
        finally:
            for task in pending:
                task.cancel()
            self._memory.close()
        return await self._lease.run_by_size(self._result_bytes, self._transcript)

    def _count_while_queued(self, task: asyncio.Future[Any], samples: int) -> None:
        self._unfinished += 1
        queued = self._lease.hold(self._queue)
        queued.force(samples)
        task.add_done_callback(lambda _: queued.close())

    async def _recognize(self, part: _Part, before: asyncio.Task[bool] | None) -> bool:
        """Results go out in order. False if an earlier piece has failed."""
        track, piece, complete_seconds = part
        segments, warnings = await self._hear(piece, self._trails[track])
        if before:
            await asyncio.wait([before])
            if before.cancelled() or before.exception() or not before.result():
                return False
        segments = [replace(each, channel=(track + 1) * self._separate) for each in segments]
        self._unfinished -= 1
        for each in warnings:
            self._warnings.merge(each)
        size = sum(_BYTES_PER_WORD * (1 + len(each.words)) for each in segments)
        self._result_bytes += size
        self._memory.force(self._memory.amount + size)
        ready = self._release(track, segments, complete_seconds)
        self._segments += ready
        self._advance(ready, int(piece.positions[-1]))
        return True

    async def _hear(self, piece: Piece, trail: LanguageTrail) -> Heard:
        transcriber, take = self._transcriber, Take(piece.samples)
        with trail.next_place() as place:
            if not piece.speech.any():
                return await transcriber.transcribe_stray(piece, place)
            tokens = await transcriber.decode(take)
            return await transcriber.transcribe(piece, take, tokens, place)

    def _release(self, track: int, new: list[Segment], until_seconds: float) -> list[Segment]:
        """The track's segments that start by then, in order. It keeps the others."""
        segments = sorted([*self._early[track], *new], key=lambda each: each.start_seconds)
        self._early[track] = [each for each in segments if each.start_seconds > until_seconds]
        return [each for each in segments if each.start_seconds <= until_seconds]

    def _advance(self, segments: list[Segment], position: int) -> None:
        """The audio's length may be unknown, so the share of the file that is read stands in."""
        if self._report:
            self._position = max(self._position, position)
            done = self._share_read * self._position / max(self._samples, 1)
            self._fraction = min(max(self._fraction, done), 1)
            self._report(Progress(segments, self._position / SAMPLE_RATE, self._fraction))

    def _transcript(self) -> Transcript:
        channels = range(1, self._tracks + 1) if self._separate else ()
        texts = tuple(channel_text(self._segments, n) for n in channels)
        segments = in_order(self._segments)
        text, seconds = join(segment.text for segment in segments), self._samples / SAMPLE_RATE
        model, warnings = self._route.finals.description.name, tuple(self._warnings.take(math.inf))
        return Transcript(text, segments, seconds, model, texts, warnings, main_language(segments))

    async def _parts(self) -> AsyncIterator[_Part]:
        packers: list[Packer] = []
        position, last = 0, False
        while not last:
            large = not position and self._end - self._start > _LARGE_BYTES
            async with self._turn_to_start() if large else nullcontext():
                spans, last = await self._next_spans(position)
            packers = packers or [self._new_packer() for _ in spans]
            for track, span in enumerate(spans):
                for piece in packers[track].push(span, last=last):
                    yield _Part(track, piece, packers[track].held_from_seconds)
            if position and not self._unfinished:
                self._advance([], position)  # A long silence is progress too.
            position += _SPAN_SAMPLES

    @asynccontextmanager
    async def _turn_to_start(self) -> AsyncIterator[None]:
        """While it waits, it counts as the audio that it will likely queue first."""
        with self._lease.hold(self._queue, min(_SPAN_SAMPLES, (self._end - self._start) // 2)):
            await (turn := self._lease.start_throttle).acquire()
        self._begun = True
        try:
            yield
        finally:
            turn.release()

    async def _next_spans(self, position: int) -> tuple[list[Piece], bool]:
        """One for each track, with its speech found, and whether they are the last."""
        context, spans = min(position, CONTEXT_SAMPLES), []
        if self._is_quick:
            tracks, last = self._read(context)
        elif position:
            tracks, last = await self._lease.run_bulk(self._read, context)
        else:
            tracks, last = await self._lease.run(self._read, context)
        if not position:
            self._memory.resize(_COPIES * sum(samples.nbytes for samples, _ in tracks))
        for samples, sound in tracks:
            speech = await self._find_speech(samples, sound, context)
            positions = position + np.arange(len(speech)) * FRAME_SAMPLES
            spans.append(
                Piece(samples[context:], speech, sound[context // FRAME_SAMPLES :], positions)
            )
        self._lease.usage.audio_seconds += len(spans[0].samples) / SAMPLE_RATE if spans else 0
        return spans, last

    async def _find_speech(self, samples: Floats, sound: Flags, context: int) -> Floats:
        """Only a recording's first work can be refused, so one that has begun is never lost."""
        if not self._begun and sound.any():
            self._lease.check(self._queue, len(samples))
            self._begun = True
        with self._lease.hold(self._queue) as queued:
            queued.force(len(samples))
            return await find_speech(self._route, samples, sound, context)

    def _new_packer(self) -> Packer:
        model, short_clip = self._route.finals.description, self._samples <= LONGEST_SAMPLES
        return Packer(model, short_clip=short_clip)

    def _read(self, context: int) -> tuple[list[tuple[Floats, Flags]], bool]:
        """Each track's next span, led by `context` earlier samples, and whether it is the last."""
        if not context:
            self._lease.check(self._memory.budget)  # The server may have filled while this waited.
        started, wanted = time.monotonic(), context + _SPAN_SAMPLES
        held = sum(map(len, self._unread))
        while held <= wanted and (block := next(self._blocks, None)) is not None:
            self._samples, held = self._samples + len(block), held + len(block)
            self._tracks = max(self._tracks, block.shape[1])
            check_duration(self._samples / SAMPLE_RATE, self._most_hours)
            self._unread += [block] if len(block) else []
        self._share_read = (self._file.tell() - self._start) / max(self._end - self._start, 1)
        if not self._unread:
            return [], True
        audio = np.concatenate(self._unread) if len(self._unread) > 1 else self._unread[0]
        self._unread = [audio[wanted - CONTEXT_SAMPLES :]] if held > wanted else []
        tracks = [(each, find_sound(each)) for each in np.ascontiguousarray(audio[:wanted].T)]
        self.decode_seconds += time.monotonic() - started
        return tracks, not self._unread


def _is_quick_to_read(file: IO[bytes], size: int, raw: RawFormat | None) -> bool:
    """Samples that need no converting take less time to read than to hand to another thread."""
    if size > _QUICK_BYTES:
        return False
    file.seek(-len(opening := file.read(HEADER_BYTES)), os.SEEK_CUR)
    return is_plain(opening, size) or (raw == RawFormat() and not is_wav(opening))
