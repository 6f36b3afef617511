"""Transcribes a finished recording of any length."""

import asyncio
import itertools
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import IO

import numpy as np

from paraserve.audio.files import decode_file
from paraserve.audio.samples import check_duration
from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.messages.jobs import LONGEST_SAMPLES, Priority
from paraserve.recognition.admission import Budget
from paraserve.recognition.endpointer import Endpointer, Piece
from paraserve.recognition.islands import recognize_speech
from paraserve.recognition.postprocessor import Postprocessor
from paraserve.recognition.segments import Speech, examine
from paraserve.text.words import channel_text, join
from paraserve.types import LiveOptions, Segment, Transcript

_MOST_PIECES_AHEAD = 64

_Pieces = list[tuple[int, Piece]]
"""Each with the index of its track."""


class Recording:
    def __init__(
        self, file: IO[bytes], postprocessor: Postprocessor, most_hours: float, queue: Budget
    ) -> None:
        """`queue` counts the samples that wait for the model, of all recordings."""
        self.decode_seconds = 0.0
        self._postprocessor, self._config, self._model = (
            postprocessor,
            postprocessor.route.config,
            postprocessor.route.finals,
        )
        self._most_hours = most_hours
        self._queue = queue
        self._blocks = decode_file(
            file, self._config.raw, separate=self._config.separate_channels, most_hours=most_hours
        )
        self._samples = 0
        self._tracks = 1
        self._begun = self._finished = False

    async def transcribe(self) -> Transcript:
        batches = self._pieces()
        ahead = min(self._model.description.parallelism + 1, _MOST_PIECES_AHEAD)
        pending: deque[asyncio.Task[list[Segment]]] = deque()
        segments = []
        try:
            while not self._finished:
                for track, speech in await self._postprocessor.off_loop(self._read, batches):
                    pending.append(self._start(track, speech))
                    # A long recording leaves half of the queue for new ones.
                    while len(pending) > (0 if self._queue.fill > 0.5 else ahead):
                        segments += await pending.popleft()
            while pending:
                segments += await pending.popleft()
        finally:
            for task in pending:
                task.cancel()
        return self._transcript([segment for segment in segments if segment.text])

    def _start(self, track: int, speech: Speech) -> asyncio.Task[list[Segment]]:
        """Only the first piece can be refused, so a recording that has begun is never lost."""
        samples = len(speech.piece.samples)
        if not self._begun:
            self._queue.check(samples)
        self._begun = True
        self._queue.add(samples)
        task = asyncio.create_task(self._recognize(track, speech))
        task.add_done_callback(lambda _: self._queue.add(-samples))
        return task

    async def _recognize(self, track: int, speech: Speech) -> list[Segment]:
        if self._samples > LONGEST_SAMPLES:
            segments = await recognize_speech(speech, self._postprocessor, Priority.FILE)
        else:
            segments = [await self._postprocessor.recognize(speech, Priority.FILE)]
        if self._config.separate_channels:
            return [replace(segment, channel=track + 1) for segment in segments]
        return segments

    def _transcript(self, segments: list[Segment]) -> Transcript:
        channels = range(1, self._tracks + 1) if self._config.separate_channels else ()
        texts = tuple(channel_text(segments, n) for n in channels)
        if channels:
            segments.sort(key=lambda segment: (segment.start_seconds, segment.channel))
        text, seconds = join(segment.text for segment in segments), self._samples / SAMPLE_RATE
        return Transcript(text, segments, seconds, self._model.description.name, texts)

    def _read(self, batches: Iterator[_Pieces]) -> list[tuple[int, Speech]]:
        started = time.monotonic()
        found = [(track, speech) for track, piece in next(batches) if (speech := examine(piece))]
        self.decode_seconds += time.monotonic() - started
        return found

    def _pieces(self) -> Iterator[_Pieces]:
        blocks, opening = self._counted_blocks(), []
        for block in blocks:
            opening.append(block)
            if self._samples > LONGEST_SAMPLES:
                break
        else:
            self._finished = True
            if len(opening) > 1:
                opening = [np.concatenate(opening)]
            # Popped, so that this generator holds no second copy while the recording waits.
            whole = np.ascontiguousarray(opening.pop().T) if opening else ()
            yield [(n, Piece(0, track, len(track), track)) for n, track in enumerate(whole)]
            return
        endpointers = [*enumerate(Endpointer(LiveOptions()) for _ in range(self._tracks))]
        for block in itertools.chain(opening, blocks):
            yield [(n, piece) for n, each in endpointers for piece in each.push(block[:, n])]
        self._finished = True
        yield [(n, each.cut()) for n, each in endpointers]

    def _counted_blocks(self) -> Iterator[Floats]:
        for block in self._blocks:
            self._samples += len(block)
            self._tracks = max(self._tracks, block.shape[1])
            check_duration(self._samples / SAMPLE_RATE, self._most_hours)
            if len(block):
                yield block
