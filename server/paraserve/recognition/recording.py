"""Transcribes a finished recording of any length."""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import IO, Any

import numpy as np

from paraserve.audio.files import decode_file
from paraserve.audio.level import FRAME_SAMPLES, Flags, find_sound
from paraserve.audio.samples import check_duration
from paraserve.audio.warnings import Warnings
from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.messages.jobs import LONGEST_SAMPLES, Priority
from paraserve.recognition.account import Holding
from paraserve.recognition.admission import Admission
from paraserve.recognition.pieces import Packer, Piece
from paraserve.recognition.pools import Pool
from paraserve.recognition.transcriber import Transcriber
from paraserve.recognition.vad import BLOCK_SAMPLES, CONTEXT_SAMPLES, find_speech
from paraserve.text.words import channel_text, join
from paraserve.types import AudioWarning, Segment, Transcript

_MOST_PIECES_AHEAD = 64
# Read and judged at a time. It is more than a short clip, so the first read tells which this is.
_SPAN_SAMPLES = 2 * BLOCK_SAMPLES
# A span is held as it was read, by track, and as pieces. No later span is larger than the first.
_COPIES = 4
_BYTES_A_WORD = 400

_Result = tuple[list[Segment], list[AudioWarning]]


class Recording:
    def __init__(self, file: IO[bytes], transcriber: Transcriber, admission: Admission) -> None:
        self.decode_seconds = 0.0
        self._transcriber, self._route = transcriber, transcriber.route
        self._account, self._queue = transcriber.account, admission.queue
        self._decoding = admission.decoding
        self._memory = Holding(self._account, admission.decoding)
        self._separate = self._route.config.separate_channels
        self._most_hours = most_hours = admission.limits.audio_hours
        self._warnings = Warnings()
        self._blocks = decode_file(
            file,
            self._route.config.raw,
            self._warnings,
            separate=self._separate,
            most_hours=most_hours,
        )
        self._unread: list[Floats] = []
        self._samples = self._result_bytes = 0
        self._tracks = 1
        self._begun = False

    async def transcribe(self) -> Transcript:
        ahead = min(self._route.finals.description.parallelism + 1, _MOST_PIECES_AHEAD)
        pending: deque[asyncio.Task[_Result]] = deque()
        results = []
        try:
            async for track, piece in self._pieces():
                pending.append(asyncio.create_task(self._recognize(track, piece)))
                self._count_while_queued(pending[-1], len(piece.samples))
                # A long recording leaves half of the queue for new ones.
                while len(pending) > (0 if 2 * self._queue.used > self._queue.limit else ahead):
                    results.append(await pending.popleft())
            while pending:
                results.append(await pending.popleft())
        finally:
            for task in pending:
                task.cancel()
            self._memory.close()
        for each in (each for _, warnings in results for each in warnings):
            self._warnings.add(each.kind, each.start_seconds, each.end_seconds)
        segments = [each for segments, _ in results for each in segments]
        return await self._account.by_size(self._result_bytes, self._transcript, segments)

    def _count_while_queued(self, task: asyncio.Future[Any], samples: int) -> None:
        self._account.add(self._queue, samples)
        task.add_done_callback(lambda _: self._account.add(self._queue, -samples))

    async def _recognize(self, track: int, piece: Piece) -> _Result:
        segments, warnings = await self._transcriber.transcribe(piece, Priority.FILE)
        size = sum(_BYTES_A_WORD * (1 + len(each.words)) for each in segments)
        self._result_bytes += size
        self._memory.resize(self._memory.amount + size, may_refuse=False)
        return [replace(each, channel=(track + 1) * self._separate) for each in segments], warnings

    def _transcript(self, segments: list[Segment]) -> Transcript:
        channels = range(1, self._tracks + 1) if self._separate else ()
        texts = tuple(channel_text(segments, n) for n in channels)
        if channels:
            segments.sort(key=lambda segment: (segment.start_seconds, segment.channel))
        text, seconds = join(segment.text for segment in segments), self._samples / SAMPLE_RATE
        model, warnings = self._route.finals.description.name, tuple(self._warnings.take(math.inf))
        return Transcript(text, segments, seconds, model, texts, warnings)

    async def _pieces(self) -> AsyncIterator[tuple[int, Piece]]:
        """Each with the index of its track."""
        packers: list[Packer] = []
        position, last = 0, False
        while not last:
            context = min(position, CONTEXT_SAMPLES)
            tracks, last = await self._account.off_loop(self._read, context)
            if not position:
                self._memory.resize(_COPIES * sum(samples.nbytes for samples, _ in tracks))
            if not last:
                self._account.pool = Pool.LONG
            self._account.audio_seconds += (
                sum(len(each) - context for each, _ in tracks[:1]) / SAMPLE_RATE
            )
            packers = packers or [self._new_packer() for _ in tracks]
            for track, (samples, sound) in enumerate(tracks):
                speech = await self._find_speech(samples, sound, context)
                positions = position + np.arange(len(speech)) * FRAME_SAMPLES
                more = Piece(
                    samples[context:], speech, sound[context // FRAME_SAMPLES :], positions
                )
                for piece in packers[track].push(more, last=last):
                    yield track, piece
            position += _SPAN_SAMPLES
        for packer in packers:
            for start, end in packer.other_sound():
                self._warnings.add("not-speech", start, min(end, self._samples / SAMPLE_RATE))

    async def _find_speech(self, samples: Floats, sound: Flags, context: int) -> Floats:
        """Only a recording's first work can be refused, so one that has begun is never lost."""
        if not self._begun and sound.any():
            self._account.check(self._queue, len(samples))
            self._begun = True
        self._account.add(self._queue, len(samples))
        try:
            return await find_speech(self._route, samples, sound, context)
        finally:
            self._account.add(self._queue, -len(samples))

    def _new_packer(self) -> Packer:
        model, short_clip = self._route.finals.description, self._samples <= LONGEST_SAMPLES
        return Packer(model, short_clip=short_clip, in_a_dialogue=self._separate)

    def _read(self, context: int) -> tuple[list[tuple[Floats, Flags]], bool]:
        """Each track's next span, led by `context` earlier samples, and whether it is the last."""
        if not context:
            self._account.check(self._decoding)  # The server may have filled while this waited.
        started, wanted = time.monotonic(), context + _SPAN_SAMPLES
        held = sum(map(len, self._unread))
        while held <= wanted and (block := next(self._blocks, None)) is not None:
            self._samples, held = self._samples + len(block), held + len(block)
            self._tracks = max(self._tracks, block.shape[1])
            check_duration(self._samples / SAMPLE_RATE, self._most_hours)
            self._unread += [block] if len(block) else []
        if not self._unread:
            return [], True
        audio = np.concatenate(self._unread) if len(self._unread) > 1 else self._unread[0]
        self._unread = [audio[wanted - CONTEXT_SAMPLES :]] if held > wanted else []
        tracks = [(each, find_sound(each)) for each in np.ascontiguousarray(audio[:wanted].T)]
        self.decode_seconds += time.monotonic() - started
        return tracks, not self._unread
