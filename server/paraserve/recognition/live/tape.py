"""One track's recent audio, and what the VAD said of it."""

import numpy as np

from paraserve.audio.level import FRAME_SAMPLES, quietest_frame
from paraserve.messages.arrays import SAMPLE_RATE, Floats


class Tape:
    """Positions are samples from the start of the audio. What was read is never overwritten."""

    def __init__(self) -> None:
        self.end = 0
        self._start = 0
        self._buffer: Floats = np.empty(0, np.float32)
        self._first_frame = 0
        self._probabilities: list[float] = []
        """For each VAD frame from `_first_frame` on. They lag behind the samples."""

    def append(self, samples: Floats) -> None:
        used = self.end - self._start
        if used + len(samples) > len(self._buffer):
            grown = np.empty(2 * used + len(samples) + SAMPLE_RATE, np.float32)
            grown[:used] = self._buffer[:used]
            self._buffer = grown
        self._buffer[used : used + len(samples)] = samples
        self.end += len(samples)

    def append_probabilities(self, probabilities: list[float]) -> None:
        self._probabilities += probabilities

    def read(self, start: int, end: int) -> Floats:
        return self._buffer[start - self._start : end - self._start]

    def read_probabilities(self, start: int, end: int) -> Floats:
        """One for each frame of `read(start, end)`. A frame that is not judged yet gets 0."""
        count = -(-(end - start) // FRAME_SAMPLES)
        first = start // FRAME_SAMPLES - self._first_frame
        judged = self._probabilities[first : first + count]
        probabilities = np.zeros(count, np.float32)
        probabilities[: len(judged)] = judged
        return probabilities

    def quietest_point(self, start: int, end: int) -> int:
        return start + quietest_frame(self.read(start, end)) * FRAME_SAMPLES

    def forget_before(self, position: int) -> None:
        """The frames before `position` must have been judged."""
        self._buffer = self._buffer[position - self._start :]
        self._start = position
        frame = position // FRAME_SAMPLES
        del self._probabilities[: frame - self._first_frame]
        self._first_frame = frame
