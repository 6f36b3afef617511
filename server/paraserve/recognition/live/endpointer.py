"""Decides where a live stream's sentences start and end, from the VAD's probabilities alone.

It is a state machine with no samples, tasks or clock; docs/architecture.md has its table.
Positions are samples from the start of the audio.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

from paraserve.audio.level import FRAME_SAMPLES
from paraserve.recognition.tuning import TUNING, to_samples, to_vad_frames
from paraserve.types import LiveOptions

_LEAD_IN = to_samples(TUNING.lead_in_ms)
_IDLE_STEP = to_samples(TUNING.idle_step_ms)
_SUSTAINED_FRAMES = to_vad_frames(TUNING.onset_sustained_ms)

EndedBy = Literal["pause", "length", "request", "end"]
FindQuietest = Callable[[int, int], int]
"""Gives the quietest position between two others."""


class State(Enum):
    IDLE = auto()
    SPEAKING = auto()
    PAUSING = auto()
    """In a sentence, in a silence that is still too short to end it."""


@dataclass(frozen=True)
class Skipped:
    """Audio that is in no sentence."""

    start: int
    end: int
    decided_at: int
    last: bool
    """Whether a sentence or a cut follows it."""


@dataclass(frozen=True)
class Opened:
    start: int
    follows_cut: bool = False
    """Whether the sentence continues one that was cut for length."""


@dataclass(frozen=True)
class Onset:
    """Speech that is sure enough to interrupt a voice agent for."""

    position: int
    decided_at: int


@dataclass(frozen=True)
class LikelyEnd:
    """If the pause goes on, the sentence ends with this as its `model_end`."""

    model_end: int


@dataclass(frozen=True)
class Resumed:
    """The speech went on after a `LikelyEnd`."""


@dataclass(frozen=True)
class Ended:
    ended_by: EndedBy
    start: int
    end: int
    decided_at: int
    model_end: int
    """An offline model hears the sentence up to here, which leaves out most of a closing pause."""
    lookahead_end: int
    """A streaming model hears it up to here, which is past `end` after a cut for length."""
    speech_end: int | None
    """None unless this ends speech that had an `Onset`."""


Output = Skipped | Opened | Onset | LikelyEnd | Resumed | Ended


class Endpointer:
    def __init__(
        self,
        options: LiveOptions,
        find_quietest: FindQuietest,
        *,
        vad_step: int = FRAME_SAMPLES,
        hidden_pause: int = 0,
        early_finals: bool = False,
    ) -> None:
        """The VAD answers every `vad_step` samples, and reports pauses `hidden_pause` too short.

        `LikelyEnd` is given only for `early_finals`.
        """
        self.state = State.IDLE
        self._find_quietest = find_quietest
        self._vad_step = vad_step
        self._hidden_pause = hidden_pause
        self._early_finals = early_finals
        self._judged = 0
        """The end of the last frame."""
        self._start = 0
        """Of the open sentence, or the earliest for the next."""
        self._given_out = 0
        """Audio up to here has been in a `Skipped` or an `Ended`."""
        self._speech_start = 0
        self._speech_end = 0
        self._sustained_frames = 0
        self._reported_onset = False
        self._reported_likely_end = False
        self.configure(options)

    def configure(self, options: LiveOptions) -> None:
        """Applies from the next frame. Any `LikelyEnd` so far no longer holds."""
        pause = to_samples(options.end_silence_ms)
        self._pause = pause - min(self._hidden_pause, pause // 6)
        self._kept_pause = max(self._pause - to_samples(TUNING.pause_guard_ms), self._pause // 2)
        self._tail = min(self._kept_pause, to_samples(TUNING.kept_tail_ms))
        self._max_length = to_samples(options.max_sentence_ms)
        self._reports_onsets = options.speech_events
        self._reported_likely_end = False

    def push(self, probabilities: Iterable[float]) -> list[Output]:
        """Takes the next VAD frames. A frame with no speech has the probability 0."""
        outputs: list[Output] = []
        for probability in probabilities:
            self._judged += FRAME_SAMPLES
            is_sustained = probability >= TUNING.onset_sustained_probability
            self._sustained_frames = self._sustained_frames + 1 if is_sustained else 0
            # The VAD lags, so a frame may lie before a cut that `finalise` has already made.
            if probability and self._judged > self._start:
                outputs += self._on_speech(probability)
            elif self.state is State.IDLE:
                outputs += self._on_silence_while_idle()
            else:
                outputs += self._on_silence_in_sentence()
            if self.state is not State.IDLE and self._judged - self._start >= self._max_length:
                outputs += self._cut_for_length()
        return outputs

    def finalise(self, position: int, ended_by: EndedBy) -> tuple[Skipped | None, Ended]:
        """Ends the sentence at the end of the audio so far, even if none is open."""
        skipped = None
        if self.state is State.IDLE:
            skipped = self._skip(position, decided_at=position, last=True)
        return skipped, self._end(ended_by, position, position, decided_at=position)

    def next_decision(self, asked_at: int) -> int:
        """How far the audio may get before the VAD must be asked, which it last was at `asked_at`.

        Waiting until then holds up no output that is urgent.
        """
        if self._reports_onsets and not self._reported_onset:
            return round_up(asked_at + 1, self._vad_step)
        if self.state is State.IDLE:
            return asked_at + _IDLE_STEP
        due = min(self._speech_end + self._pause, self._start + self._max_length)
        if self._early_finals:
            retry = self._judged + to_samples(TUNING.early_final_retry_ms)
            due = min(due, max(self._speech_end + self._tail, retry))
        return self._known_at(due)

    @property
    def earliest_cut(self) -> int:
        """The open sentence's audio up to here is safe to give to a streaming model."""
        return min(self._pause_cut, self._start + self._max_length)

    @property
    def needed_from(self) -> int:
        """No later output refers to audio before this."""
        return min(self._given_out, self._judged)

    def _on_speech(self, probability: float) -> list[Output]:
        outputs: list[Output] = []
        if self.state is State.IDLE:
            self._speech_start = max(self._start, self._judged - to_samples(TUNING.onset_lag_ms))
            outputs.append(self._skip(self._start, decided_at=self._now, last=True))
            outputs.append(Opened(self._start))
        elif self._reported_likely_end:
            self._reported_likely_end = False
            outputs.append(Resumed())
        self.state = State.SPEAKING
        self._speech_end = self._judged
        if self._reports_onsets and not self._reported_onset and self._is_sure(probability):
            self._reported_onset = True
            outputs.append(Onset(self._speech_start, self._now))
        return outputs

    def _on_silence_while_idle(self) -> list[Output]:
        self._start = max(self._start, self._judged - _LEAD_IN)
        if self._start - self._given_out < _IDLE_STEP:
            return []
        return [self._skip(self._given_out + _IDLE_STEP, decided_at=self._now, last=False)]

    def _on_silence_in_sentence(self) -> list[Output]:
        self.state = State.PAUSING
        model_end = max(self._start, self._speech_end + self._tail)
        if self._judged - self._speech_end >= self._pause:
            return [self._end("pause", self._pause_cut, model_end, decided_at=self._now)]
        if self._early_finals and not self._reported_likely_end and self._judged >= model_end:
            self._reported_likely_end = True
            return [LikelyEnd(model_end)]
        return []

    def _cut_for_length(self) -> list[Output]:
        last = self._judged - min(to_samples(TUNING.cut_margin_ms), self._max_length // 4)
        first = last - min(to_samples(TUNING.cut_search_ms), self._max_length // 2)
        cut = self._find_quietest(first, last)
        return [self._end("length", cut, cut, decided_at=self._now), Opened(cut, follows_cut=True)]

    def _skip(self, end: int, *, decided_at: int, last: bool) -> Skipped:
        skipped = Skipped(self._given_out, end, decided_at, last)
        self._given_out = end
        return skipped

    def _end(self, ended_by: EndedBy, end: int, model_end: int, *, decided_at: int) -> Ended:
        lookahead_end = end
        speech_end = None
        if ended_by == "length":  # The speech goes on, and so do its state and its onset.
            lookahead_end = max(end, min(self._judged, self._pause_cut))
        else:
            speech_end = self._speech_end if self._reported_onset else None
            self.state = State.IDLE
            self._reported_onset = False
        ended = Ended(ended_by, self._start, end, decided_at, model_end, lookahead_end, speech_end)
        self._start = self._given_out = end
        self._reported_likely_end = False
        return ended

    def _is_sure(self, probability: float) -> bool:
        is_sustained = self._sustained_frames >= _SUSTAINED_FRAMES
        return is_sustained or probability >= TUNING.onset_instant_probability

    @property
    def _pause_cut(self) -> int:
        """Where the sentence ends if no more speech comes."""
        return max(self._start, self._speech_end + self._kept_pause)

    @property
    def _now(self) -> int:
        """The position at which the last frame could first be judged, however late it really is."""
        return self._known_at(self._judged)

    def _known_at(self, position: int) -> int:
        return round_up(round_up(position, FRAME_SAMPLES), self._vad_step)


def round_up(position: int, step: int) -> int:
    return -(-position // step) * step
