"""Transcribes a finished recording of any length."""

import asyncio
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Executor
from typing import IO

import numpy as np

from paraserve.arrays import SAMPLE_RATE, Floats
from paraserve.audio.files import decode_file
from paraserve.config import Config, LiveOptions
from paraserve.jobs import LONGEST_SAMPLES, Priority
from paraserve.recognition.islands import hear_speech
from paraserve.recognition.link import ModelLink
from paraserve.recognition.segmenter import Piece, Segmenter
from paraserve.recognition.segments import Speech, examine, make_segment
from paraserve.results import Segment, Transcript
from paraserve.text.words import join

_MOST_PIECES_AHEAD = 64


class Recording:
    def __init__(self, file: IO[bytes], config: Config, model: ModelLink) -> None:
        self.decode_seconds = 0.0
        self._config = config
        self._model = model
        self._blocks = decode_file(file, config.raw)
        self._samples = 0
        self._finished = False

    async def transcribe(self, executor: Executor) -> Transcript:
        loop, batches = asyncio.get_running_loop(), self._pieces()
        ahead = min(self._model.card.parallelism + 1, _MOST_PIECES_AHEAD)
        pending: deque[asyncio.Task[list[Segment]]] = deque()
        segments = []
        try:
            while not self._finished:
                for speech in await loop.run_in_executor(executor, self._read, batches):
                    pending.append(asyncio.create_task(self._hear(speech)))
                    if len(pending) > ahead:
                        segments += await pending.popleft()
            while pending:
                segments += await pending.popleft()
        finally:
            for task in pending:
                task.cancel()
        segments = [segment for segment in segments if segment.text]
        text = join(segment.text for segment in segments)
        return Transcript(text, segments, self._samples / SAMPLE_RATE, self._model.info.name)

    async def _hear(self, speech: Speech) -> list[Segment]:
        if self._samples > LONGEST_SAMPLES:
            return await hear_speech(speech, self._model, Priority.FILE, self._config)
        tokens = await self._model.hear(speech.piece.samples, Priority.FILE, self._config)
        return [make_segment(speech, tokens, self._model, word_times=self._config.word_times)]

    def _read(self, batches: Iterator[list[Piece]]) -> list[Speech]:
        started = time.monotonic()
        found = [speech for piece in next(batches) if (speech := examine(piece))]
        self.decode_seconds += time.monotonic() - started
        return found

    def _pieces(self) -> Iterator[list[Piece]]:
        opening: list[Floats] = []
        for block in self._blocks:
            opening.append(block)
            self._samples += len(block)
            if self._samples > LONGEST_SAMPLES:
                break
        else:
            self._finished = True
            whole = np.concatenate(opening)
            yield [Piece(0, whole, self._samples, whole)]
            return
        segmenter = Segmenter(LiveOptions())
        yield segmenter.push(np.concatenate(opening))
        for block in self._blocks:
            self._samples += len(block)
            yield segmenter.push(block)
        self._finished = True
        yield [segmenter.cut()]
