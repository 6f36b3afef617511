"""Voice activity detection: which 20 ms frames hold speech, by Silero or by the level detector.

Each frame gets the probability of speech, or 0 if it is judged to hold none.
"""

import numpy as np

from paraserve.audio.level import FRAME_SAMPLES, Flags, LevelDetector, sliding
from paraserve.messages.arrays import Floats
from paraserve.messages.frames import VAD_CONTEXT_SAMPLES, VAD_FRAME_SAMPLES
from paraserve.messages.jobs import Sound, SpeechProbabilities
from paraserve.recognition.model_client import ModelClient
from paraserve.recognition.routing import Route
from paraserve.recognition.tuning import TUNING, to_samples, to_silero_steps
from paraserve.tasks import gather

_START_STEPS = to_silero_steps(TUNING.speech_start_ms)
_SETTLING_STEPS = to_silero_steps(TUNING.settling_ms)
_GAIN_WINDOW_STEPS = to_silero_steps(TUNING.gain_window_ms)
_GAIN_DELAY_STEPS = to_silero_steps(TUNING.gain_delay_ms)
_IDLE_STEP_SAMPLES = to_samples(TUNING.idle_step_ms)
_NO_FRAMES = np.empty(0, np.float32)

BLOCK_SAMPLES = to_samples(TUNING.block_ms)
CONTEXT_SAMPLES = to_samples(TUNING.block_context_ms)


class SileroStream:
    """Judges each frame from the past alone, so that how the audio is divided cannot matter."""

    def __init__(self, model: ModelClient) -> None:
        self.last_probability = 0.0
        """Silero's own, even if that is too low to count as speech."""
        self._model = model
        self._samples = np.zeros(VAD_CONTEXT_SAMPLES, np.float32)
        self._peaks = np.zeros(_GAIN_WINDOW_STEPS + _GAIN_DELAY_STEPS - 1, np.float32)
        self._state: Floats | None = None
        self._steps = 0
        self._sure_steps = 0

    async def push(self, samples: Floats, *, skip: bool = False) -> Floats:
        """For the 20 ms frames that this completes. With `skip`, none is speech.

        If the model fails, nothing has changed, so the same samples may be pushed again.
        """
        samples = np.concatenate([self._samples, samples])
        count = (len(samples) - VAD_CONTEXT_SAMPLES) // VAD_FRAME_SAMPLES
        if not count:
            self._samples = samples
            return _NO_FRAMES
        whole = samples[: VAD_CONTEXT_SAMPLES + count * VAD_FRAME_SAMPLES]
        new_peaks = np.abs(whole[VAD_CONTEXT_SAMPLES:]).reshape(count, -1).max(axis=1)
        peaks = np.concatenate([self._peaks, new_peaks])
        probabilities = np.zeros(count, np.float32)
        if not skip:
            sound = Sound(whole, _gains(peaks), self._state)
            result: SpeechProbabilities = await self._model.submit(sound)
            probabilities, self._state = result.by_frame, result.state
        self._samples = samples[count * VAD_FRAME_SAMPLES :]
        self._peaks = peaks[count:]
        self.last_probability = float(probabilities[-1])
        speech = probabilities * self._decide(probabilities)
        first_step = self._steps
        self._steps += count
        return _by_vad_frame(speech, first_step)

    def _decide(self, probabilities: Floats) -> Flags:
        sure = probabilities >= TUNING.speech_start_probability
        settling = slice(max(0, _SETTLING_STEPS - self._steps))
        sure[settling] = probabilities[settling] >= TUNING.settling_start_probability
        # Counts the sure steps since the probability was last low.
        counts = self._sure_steps + sure.cumsum()
        is_low = probabilities < TUNING.speech_end_probability
        counts -= np.maximum.accumulate(np.where(is_low, counts, 0))
        self._sure_steps = int(counts[-1])
        speech: Flags = counts >= _START_STEPS
        return speech


def _gains(peaks: Floats) -> Floats:
    """One for each new step. `peaks` starts with the history that the first of them needs."""
    recent = np.maximum(sliding(np.maximum, peaks, _GAIN_WINDOW_STEPS), 1e-9)
    wanted = TUNING.gain_target_peak / recent[:-_GAIN_DELAY_STEPS]
    allowed = TUNING.gain_max_peak / recent[_GAIN_DELAY_STEPS:]
    gains: Floats = np.minimum(wanted, allowed).clip(1, TUNING.max_gain)
    return gains


def _by_vad_frame(by_step: Floats, first_step: int) -> Floats:
    """A 20 ms frame goes by the step of Silero's in which it ends."""
    frames_before = first_step * VAD_FRAME_SAMPLES // FRAME_SAMPLES
    frames_after = (first_step + len(by_step)) * VAD_FRAME_SAMPLES // FRAME_SAMPLES
    ends = np.arange(frames_before + 1, frames_after + 1) * FRAME_SAMPLES
    return by_step[(ends - 1) // VAD_FRAME_SAMPLES - first_step]


class LiveVad:
    """For one track of a live stream. Between sentences, the level detector spares Silero work.

    Steady sound is not given to Silero at all. With `finds_onsets` it is, since Silero must be
    ready for the first word, but in few large jobs.
    """

    def __init__(self, route: Route, *, finds_onsets: bool) -> None:
        self._silero = SileroStream(route.vad) if route.vad else None
        self.position = 0
        """The samples that it has been given."""
        self.step_samples = VAD_FRAME_SAMPLES if self._silero else FRAME_SAMPLES
        """Frames can be judged when the audio reaches a multiple of this."""
        self.hidden_pause_samples = to_samples(TUNING.hidden_pause_ms) if self._silero else 0
        self._is_off = route.finals.description.vad == "off"
        self._finds_onsets = finds_onsets
        self._level = LevelDetector()
        self._waiting: list[Floats] = []
        """Samples that Silero has yet to judge."""
        self._waiting_is_steady = True

    async def push(self, samples: Floats, *, in_sentence: bool, at_once: bool) -> Floats:
        """Takes whole frames. Unless `at_once`, steady sound may be judged with a later push."""
        self.position += len(samples)
        if not self._silero:
            stands_out, loud = self._level.push(samples)
            return (stands_out & loud | self._is_off).astype(np.float32)

        self._waiting.append(samples)
        if in_sentence:
            self._level.skip(samples)
            self._waiting_is_steady = False
        else:
            stands_out, _ = self._level.push(samples)
            self._waiting_is_steady = self._waiting_is_steady and not stands_out.any()
        if not at_once and self._can_wait(self._silero):
            return _NO_FRAMES
        skip = self._waiting_is_steady and not self._finds_onsets
        probabilities = await self._silero.push(np.concatenate(self._waiting), skip=skip)
        self._waiting = []
        self._waiting_is_steady = True
        return probabilities

    def _can_wait(self, silero: SileroStream) -> bool:
        """Waiting changes no result. It is for when neither detector suspects speech."""
        return (
            self._finds_onsets
            and self._waiting_is_steady
            and silero.last_probability < TUNING.speech_end_probability
            and sum(map(len, self._waiting)) < _IDLE_STEP_SAMPLES
        )


async def find_speech(route: Route, samples: Floats, sound: Flags, context: int) -> Floats:
    """For part of a recording, less its first `context` samples. `sound` is its flags by level."""
    model = route.vad
    if not model:
        is_off = route.finals.description.vad == "off"
        return (sound | is_off)[context // FRAME_SAMPLES :].astype(np.float32)

    async def block(start: int) -> Floats:
        first = max(0, start - CONTEXT_SAMPLES)
        end = min(len(sound) * FRAME_SAMPLES, start + BLOCK_SAMPLES)
        steady = not sound[first // FRAME_SAMPLES : end // FRAME_SAMPLES].any()
        padded = np.zeros(end - first + (first - end) % VAD_FRAME_SAMPLES, np.float32)
        padded[: len(samples[first:end])] = samples[first:end]
        speech = await SileroStream(model).push(padded, skip=steady)
        return speech[(start - first) // FRAME_SAMPLES : (end - first) // FRAME_SAMPLES]

    return np.concatenate(await gather([*map(block, range(context, len(samples), BLOCK_SAMPLES))]))
