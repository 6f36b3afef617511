"""Cuts a live stream into sentences at pauses. Every cut depends on the samples alone."""

from dataclasses import dataclass

import numpy as np

from paraserve.audio.level import FRAME_SAMPLES, quietest_frame
from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.types import LiveOptions

# Audio kept from before the first frame of speech, for soft onsets.
_LEAD_IN = SAMPLE_RATE // 2
# The end of a pause is left for the next sentence, whose onset it may hold.
_GUARD = SAMPLE_RATE // 5
# A sentence without a pause is cut within this span, which ends early enough for a streaming model
# to have decoded it.
_SEARCH_SPAN, _SEARCH_MARGIN = 5 * SAMPLE_RATE, SAMPLE_RATE
# Between sentences nothing is urgent: a streaming model's first window takes longer to fill.
_IDLE_SAMPLES = SAMPLE_RATE * 3 // 10


@dataclass(frozen=True)
class Endpoint:
    """A sentence that has ended. Positions are samples from the start of the audio."""

    start: int
    samples: Floats
    speech: Floats
    decided_at: int
    with_lookahead: Floats
    """The samples, and after a cut for length, those that had already arrived beyond them."""
    forced: bool
    """Whether it was cut for length, so that the next sentence continues its speech."""

    before: Floats
    """The stream's latest speech, if a pause lies between that and this."""

    @property
    def end(self) -> int:
        return self.start + len(self.samples)


class Endpointer:
    def __init__(self, options: LiveOptions, vad_step: int, context: int) -> None:
        """The VAD judges at multiples of `vad_step` samples. `context` of speech are remembered."""
        # Whoever asks for short pauses wants speed, and they leave no clear border between words.
        self._context = context * (options.end_silence_ms >= LiveOptions.end_silence_ms)
        self._pause = options.end_silence_ms * SAMPLE_RATE // 1000
        self._longest = options.max_sentence_ms * SAMPLE_RATE // 1000
        self._kept_pause = max(self._pause - _GUARD, self._pause // 2)
        self._vad_step = vad_step
        self._tape = _Tape()
        self._given = self._judged = self._speech_end = 0
        self._speech: list[float] = []
        """One for each of the last frames judged."""
        self.start = 0
        """Where the next sentence starts at the earliest."""
        self.in_sentence = False
        self._before: Floats = np.empty(0, np.float32)

    @property
    def position(self) -> int:
        return self._tape.end

    @property
    def due(self) -> int:
        """Until this position, `judge` can wait without holding up a sentence's start or end."""
        if not self.in_sentence:
            return self._given + _IDLE_SAMPLES
        return self._known_at(min(self._speech_end + self._pause, self.start + self._longest))

    @property
    def earliest_cut(self) -> int:
        return min(self._pause_end, self.start + self._longest)

    def settled(self, first: int) -> Floats:
        """The open sentence from position `first` on, short of what a cut may yet take off it."""
        return self._tape.read(first, max(first, min(self.position, self.earliest_cut)))

    def append(self, samples: Floats) -> None:
        self._tape.append(samples)

    def take_new_frames(self) -> Floats:
        """The samples that the VAD has not had yet."""
        first, self._given = self._given, self.position - self.position % FRAME_SAMPLES
        return self._tape.read(first, self._given)

    def judge(self, frames: Floats) -> list[Endpoint]:
        """Takes the VAD's next frames, and gives the sentences that end in them."""
        ended = []
        for speech in frames.tolist():
            self._judged += FRAME_SAMPLES
            self._speech.append(speech)
            if speech and self._judged > self.start:
                self._speech_end, self.in_sentence = self._judged, True
            if not self.in_sentence:
                self.start = max(self.start, self._judged - _LEAD_IN)
            elif self._judged - self._speech_end >= self._pause:
                ended.append(self._take(self._pause_end, self._judged, paused=True))
            elif self._judged - self.start >= self._longest:
                ended.append(self._take(self._quietest_point(), self._judged, forced=True))
        del self._speech[: max(0, self._frame_index(self.start))]
        self._tape.forget_before(min(self.start, self._judged))
        return ended

    def cut(self) -> Endpoint:
        """Ends the sentence here, once all is judged. It may hold no speech."""
        return self._take(self.position, self.position)

    @property
    def _pause_end(self) -> int:
        return max(self.start, self._speech_end + self._kept_pause)

    def _known_at(self, position: int) -> int:
        """The position at which the frame that reaches `position` is judged."""
        frame_end = -(-position // FRAME_SAMPLES) * FRAME_SAMPLES
        return -(-frame_end // self._vad_step) * self._vad_step

    def _frame_index(self, position: int) -> int:
        return len(self._speech) + (position - self._judged) // FRAME_SAMPLES

    def _take(self, end: int, seen: int, *, forced: bool = False, paused: bool = False) -> Endpoint:
        with_lookahead = self._tape.read(self.start, max(end, min(seen, self._pause_end)))
        samples = with_lookahead[: end - self.start]
        speech = np.zeros(-(-len(samples) // FRAME_SAMPLES), np.float32)
        judged = self._speech[self._frame_index(self.start) :][: len(speech)]
        speech[: len(judged)] = judged
        decided_at = min(self._known_at(seen), self.position)
        endpoint = Endpoint(
            self.start, samples, speech, decided_at, with_lookahead, forced, self._before
        )
        if paused and self._context:
            self._before = np.concatenate([self._before, samples])[-self._context :]
        elif self.in_sentence:
            self._before = self._before[:0]
        self.start, self.in_sentence = end, forced
        return endpoint

    def _quietest_point(self) -> int:
        last = self._judged - min(_SEARCH_MARGIN, self._longest // 4)
        first = last - min(_SEARCH_SPAN, self._longest // 2)
        return first + quietest_frame(self._tape.read(first, last)) * FRAME_SAMPLES


class _Tape:
    """The recent samples. What was read from it is never overwritten."""

    def __init__(self) -> None:
        self.end = 0
        self._start = 0
        self._buffer: Floats = np.empty(0, np.float32)

    def append(self, samples: Floats) -> None:
        used = self.end - self._start
        if used + len(samples) > len(self._buffer):
            grown = np.empty(2 * used + len(samples) + SAMPLE_RATE, np.float32)
            grown[:used] = self._buffer[:used]
            self._buffer = grown
        self._buffer[used : used + len(samples)] = samples
        self.end += len(samples)

    def read(self, start: int, end: int) -> Floats:
        return self._buffer[start - self._start : end - self._start]

    def forget_before(self, position: int) -> None:
        self._buffer, self._start = self._buffer[position - self._start :], position
