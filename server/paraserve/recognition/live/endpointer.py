"""Cuts a live stream into sentences at pauses. Every cut depends on the samples alone."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from paraserve.audio.level import FRAME_SAMPLES, quietest_frame
from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.recognition.vad import LiveVad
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
# An offline model gets only this much of the closing pause, so it can start before that is over.
_TAIL, _RETRY_SAMPLES = 12 * FRAME_SAMPLES, 5 * FRAME_SAMPLES
# An agent stops talking at an onset, so one takes surer speech than a sentence does.
# That is one frame of the first probability, or this many of the second.
_SURE, _LIKELY, _LIKELY_FRAMES = 0.9, 0.7, 6
_VAD_LAG = 5 * FRAME_SAMPLES


@dataclass(frozen=True)
class Endpoint:
    """A sentence that has ended. Positions are samples from the start of the audio."""

    start: int
    samples: Floats
    speech: Floats
    decided_at: int
    with_lookahead: Floats
    """The samples, and after a cut for length, those that had already arrived beyond them."""
    ended_by: str
    spoken: "Spoken"
    speech_end: int | None
    """None unless this ends speech whose onset was reported."""

    @property
    def end(self) -> int:
        return self.start + len(self.samples)

    @property
    def forced(self) -> bool:
        """Whether the next sentence continues its speech."""
        return self.ended_by == "length"


@dataclass(frozen=True)
class Spoken:
    """What an offline model is given for a sentence."""

    start: int
    samples: Floats
    before: Floats
    """The stream's latest speech, if a pause lies between that and this."""

    @property
    def span(self) -> tuple[int, int]:
        return self.start, len(self.samples)


class Onset(NamedTuple):
    start: int
    decided_at: int


class Skipped(NamedTuple):
    """Audio that is in no sentence."""

    start: int
    samples: Floats
    decided_at: int
    last: bool
    """Whether a sentence or a cut follows it."""


class Endpointer:
    def __init__(self, options: LiveOptions, vad: LiveVad, context: int, *, guesses: bool) -> None:
        """`context` samples of speech are remembered."""
        self._vad_step, self._hidden_pause = vad.step_samples, vad.hidden_pause_samples
        self._most_context, self._guesses = context, guesses
        self._tape = _Tape()
        self._given = self._judged = self._speech_end = self._speech_start = self._likely_frames = 0
        self._speech: list[float] = []
        """One for each of the last frames judged."""
        self.start = 0
        """Where the next sentence starts at the earliest."""
        self._skipped_end = 0
        """Audio up to here has been given out, in a sentence or as skipped."""
        self.in_sentence = False
        self._announced = False
        self._before: Floats = np.empty(0, np.float32)
        self.configure(options)

    def configure(self, options: LiveOptions) -> None:
        pause = options.end_silence_ms * SAMPLE_RATE // 1000
        self._pause = pause - min(self._hidden_pause, pause // 6)
        self._longest = options.max_sentence_ms * SAMPLE_RATE // 1000
        self._kept_pause = max(self._pause - _GUARD, self._pause // 2)
        self._tail = min(self._kept_pause, _TAIL)
        self._finds_onsets = options.speech_events
        # Whoever asks for short pauses wants speed, and they leave no clear border between words.
        self._context = self._most_context * (options.end_silence_ms >= LiveOptions.end_silence_ms)

    @property
    def position(self) -> int:
        return self._tape.end

    @property
    def due(self) -> int:
        """Until this position, `judge` can wait without holding up a sentence's start or end."""
        if self._finds_onsets and not self._announced:
            return self._known_at(self._judged + 1)
        if not self.in_sentence:
            return self._given + _IDLE_SAMPLES
        end = self._speech_end + self._pause
        if self._guesses:
            end = min(end, max(self._speech_end + self._tail, self._judged + _RETRY_SAMPLES))
        return self._known_at(min(end, self.start + self._longest))

    @property
    def likely_sentence(self) -> Spoken | None:
        """What the open sentence will be if the pause that has begun goes on."""
        if self._guesses and self.in_sentence and self._judged >= self._speech_end + self._tail:
            return self._spoken(self._speech_end + self._tail)
        return None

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

    def judge(self, frames: Floats) -> list[Skipped | Onset | Endpoint]:
        """Takes the VAD's next frames, and gives what starts and ends in them."""
        found: list[Skipped | Onset | Endpoint] = []
        for speech in frames.tolist():
            self._judged += FRAME_SAMPLES
            self._speech.append(speech)
            if speech and self._judged > self.start:
                if not self.in_sentence:
                    self._speech_start = max(self.start, self._judged - _VAD_LAG)
                    found.append(self._skip(self.start, self._judged, last=True))
                self._speech_end, self.in_sentence = self._judged, True
            self._likely_frames = self._likely_frames + 1 if speech >= _LIKELY else 0
            is_sure = self.in_sentence and (
                speech >= _SURE or self._likely_frames >= _LIKELY_FRAMES
            )
            if is_sure and self._finds_onsets and not self._announced:
                self._announced = True
                found.append(Onset(self._speech_start, self._decided_at(self._judged)))
            if not self.in_sentence:
                self.start = max(self.start, self._judged - _LEAD_IN)
                if self.start - self._skipped_end >= _IDLE_SAMPLES:
                    found.append(self._skip(self._skipped_end + _IDLE_SAMPLES, self._judged))
            elif self._judged - self._speech_end >= self._pause:
                found.append(self._take(self._pause_end, self._judged, "pause"))
            elif self._judged - self.start >= self._longest:
                found.append(self._take(self._quietest_point(), self._judged, "length"))
        del self._speech[: max(0, self._frame_index(self.start))]
        self._tape.forget_before(min(self._skipped_end, self._judged))
        return found

    def skip_rest(self) -> Skipped:
        """Ahead of a cut that ends no sentence."""
        return self._skip(self.position, self.position, last=True)

    def cut(self, ended_by: str) -> Endpoint:
        """Ends the sentence here, once all is judged. It may hold no speech."""
        return self._take(self.position, self.position, ended_by)

    @property
    def _pause_end(self) -> int:
        return max(self.start, self._speech_end + self._kept_pause)

    def _known_at(self, position: int) -> int:
        """The position at which the frame that reaches `position` is judged."""
        frame_end = -(-position // FRAME_SAMPLES) * FRAME_SAMPLES
        return -(-frame_end // self._vad_step) * self._vad_step

    def _frame_index(self, position: int) -> int:
        return len(self._speech) + (position - self._judged) // FRAME_SAMPLES

    def _decided_at(self, position: int) -> int:
        return min(self._known_at(position), self.position)

    def _spoken(self, end: int) -> Spoken:
        return Spoken(self.start, self._tape.read(self.start, max(self.start, end)), self._before)

    def _skip(self, end: int, seen: int, *, last: bool = False) -> Skipped:
        start, self._skipped_end = self._skipped_end, end
        return Skipped(start, self._tape.read(start, end), self._decided_at(seen), last)

    def _take(self, end: int, seen: int, ended_by: str) -> Endpoint:
        paused, forced = ended_by == "pause", ended_by == "length"
        with_lookahead = self._tape.read(self.start, max(end, min(seen, self._pause_end)))
        samples = with_lookahead[: end - self.start]
        speech = np.zeros(-(-len(samples) // FRAME_SAMPLES), np.float32)
        judged = self._speech[self._frame_index(self.start) :][: len(speech)]
        speech[: len(judged)] = judged
        spoken = self._spoken(self._speech_end + self._tail if paused else end)
        speech_end = self._speech_end if self._announced and not forced else None
        endpoint = Endpoint(
            self.start,
            samples,
            speech,
            self._decided_at(seen),
            with_lookahead,
            ended_by,
            spoken,
            speech_end,
        )
        if paused and self._context:
            self._before = np.concatenate([self._before, samples])[-self._context :]
        elif self.in_sentence:
            self._before = self._before[:0]
        self.start, self.in_sentence, self._announced = end, forced, self._announced and forced
        self._skipped_end = end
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
