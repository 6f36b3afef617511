"""Cuts audio into sentences at pauses. Every cut depends on the samples alone."""

from dataclasses import dataclass

import numpy as np

from paraserve.audio.activity import FRAME_SAMPLES, ActivityDetector
from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.types import LiveOptions

# Audio kept from before the first loud frame, for soft onsets.
_LEAD_IN = SAMPLE_RATE // 2
# The end of a pause is left for the next sentence, whose onset it may hold.
_GUARD = SAMPLE_RATE // 5
# A sentence without a pause is cut within this span, which ends early enough for a streaming model
# to have decoded it.
_SEARCH_SPAN, _SEARCH_MARGIN = 5 * SAMPLE_RATE, SAMPLE_RATE
_QUIET_FRAMES = 5
# Between sentences nothing is urgent: a streaming model's first window takes longer to fill.
_IDLE_SAMPLES = SAMPLE_RATE * 3 // 10
# A model places a word's end up to this much before its sound ends.
_LONGEST_SOUND_OF_A_WORD = SAMPLE_RATE * 4 // 10
_FAINT = 10 ** (-25 / 10)


@dataclass(frozen=True)
class Piece:
    """Positions are samples from the start of the audio."""

    start: int
    samples: Floats
    decided_at: int
    with_lookahead: Floats
    """The samples, and after a cut made with hindsight, what had been heard beyond them."""
    forced: bool = False
    """Whether it was cut for length, so that the next piece continues its speech."""
    amid_sound: bool = False
    """Whether it starts in sound that outlasted the last sentence's words."""

    @property
    def end(self) -> int:
        return self.start + len(self.samples)


class Endpointer:
    def __init__(self, options: LiveOptions) -> None:
        self._pause = options.end_silence_ms * SAMPLE_RATE // 1000
        self._longest = options.max_sentence_ms * SAMPLE_RATE // 1000
        self._kept_pause = max(self._pause - _GUARD, self._pause // 2)
        self._detector = ActivityDetector()
        self._tape = _Tape()
        self._judged = 0
        self._energies: list[float] = []
        """One for each of the last frames judged."""
        self._speech_end = 0
        self.start = 0
        """Where the next piece starts at the earliest."""
        self.in_sentence = False
        self._amid_sound = False

    @property
    def position(self) -> int:
        return self._tape.end

    @property
    def due(self) -> int:
        """Until this position, `judge` can wait without holding up a sentence's start or end."""
        if not self.in_sentence:
            return self._judged + _IDLE_SAMPLES
        return min(self._speech_end + self._pause, self.start + self._longest)

    @property
    def earliest_cut(self) -> int:
        return min(self._pause_end, self.start + self._longest)

    def settled(self, first: int) -> Floats:
        """The open sentence from position `first` on, short of what a cut may yet take off it."""
        return self._tape.read(first, max(first, min(self.position, self.earliest_cut)))

    def append(self, samples: Floats) -> None:
        self._tape.append(samples)

    def push(self, samples: Floats) -> list[Piece]:
        self.append(samples)
        return self.judge()

    def judge(self) -> list[Piece]:
        """The sentences that end in the audio not yet looked at."""
        whole_frames = self.position - self.position % FRAME_SAMPLES
        speech, energies = self._detector.push(self._tape.read(self._judged, whole_frames))
        pieces = []
        for is_speech, energy in zip(speech.tolist(), energies.tolist(), strict=True):
            self._judged += FRAME_SAMPLES
            self._energies.append(energy)
            if is_speech:
                self._speech_end, self.in_sentence = self._judged, True
            if not self.in_sentence:
                self.start = max(self.start, self._judged - _LEAD_IN)
            elif self._judged - self._speech_end >= self._pause:
                pieces.append(self._take(self._pause_end, self._judged))
            elif self._judged - self.start >= self._longest:
                pieces.append(self._take(self._quietest_point(), self._judged, forced=True))
        del self._energies[: -(_SEARCH_SPAN + _SEARCH_MARGIN) // FRAME_SAMPLES - _QUIET_FRAMES]
        self._tape.forget_before(min(self.start, self._judged))
        return pieces

    def cut(self) -> Piece:
        """Ends the sentence here, once all is judged. The piece may hold no speech."""
        return self._take(self.position, self.position)

    def cut_after_words(self, words_end: int) -> list[Piece]:
        """Ends the sentence if the sound has outlasted its words; silence will end it otherwise."""
        if (ended := self.judge()) or not self._sound_outlasts(words_end):
            return ended
        piece = self._take(max(self.start, words_end + self._kept_pause), self._judged)
        # The sound goes on, and may hold the start of the next word.
        self.in_sentence = self._amid_sound = True
        return [piece]

    @property
    def _pause_end(self) -> int:
        return max(self.start, self._speech_end + self._kept_pause)

    def _sound_outlasts(self, words_end: int) -> bool:
        """A faint sound that has already stopped was only a breath."""
        since = words_end + _LONGEST_SOUND_OF_A_WORD
        if self._speech_end <= since:
            return False
        after = self._energies[(since - self._judged) // FRAME_SAMPLES :]
        stopped = self._judged - self._speech_end >= _QUIET_FRAMES * FRAME_SAMPLES
        return not stopped or max(after) > max(self._energies) * _FAINT

    def _take(self, end: int, decided_at: int, *, forced: bool = False) -> Piece:
        with_lookahead = self._tape.read(self.start, max(end, min(decided_at, self._pause_end)))
        piece = Piece(
            self.start,
            with_lookahead[: end - self.start],
            decided_at,
            with_lookahead,
            forced,
            self._amid_sound,
        )
        self.start, self.in_sentence, self._amid_sound = end, forced, False
        return piece

    def _quietest_point(self) -> int:
        margin = min(_SEARCH_MARGIN, self._longest // 4) // FRAME_SAMPLES
        span = min(_SEARCH_SPAN, self._longest // 2) // FRAME_SAMPLES
        quiet = np.convolve(
            self._energies[-margin - span : -margin], np.ones(_QUIET_FRAMES), "valid"
        )
        # Smoothing delays the energies by a frame.
        frames_back = margin + span - int(quiet.argmin()) - _QUIET_FRAMES // 2 + 1
        return self._judged - frames_back * FRAME_SAMPLES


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
