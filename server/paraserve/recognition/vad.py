"""Voice activity detection: which 20 ms frames hold speech, by Silero or by the level detector.

Each frame gets the probability of speech, or 0 if it is judged to hold none.
"""

import numpy as np

from paraserve.audio.level import FRAME_SAMPLES, Flags, LevelDetector, sliding
from paraserve.messages.arrays import Floats
from paraserve.messages.frames import VAD_CONTEXT_SAMPLES, VAD_FRAME_SAMPLES
from paraserve.messages.jobs import Sound, SpeechProbabilities
from paraserve.process import gather
from paraserve.recognition.model_client import ModelClient
from paraserve.recognition.routing import Route

# Speech starts once this many frames reach the first probability, and lasts down to the second.
_START_FRAMES, _STARTS_AT, _ENDS_BELOW = 2, 0.4, 0.1
# Silero takes any sound that is there from its first frame for speech, until it has settled.
_SETTLING_FRAMES, _STARTS_AT_FIRST = 16, 0.8
# Quiet audio is raised towards this peak, as measured over a second that ended half a second ago.
# A gain that fell as a word began would hide the word's onset, which Silero relies on.
_TARGET_PEAK, _PEAK_FRAMES, _DELAY_FRAMES = 0.05, 31, 16
_HIGHEST_PEAK, _MAX_GAIN = 0.5, 100
# Silero is later to notice a word's end than its start, so it reports a pause this much too short.
_HIDDEN_PAUSE_SAMPLES = 4 * FRAME_SAMPLES

BLOCK_SAMPLES, CONTEXT_SAMPLES = 1280 * FRAME_SAMPLES, 96 * FRAME_SAMPLES
"""A recording's blocks are judged side by side, each after a little of the audio before it."""


class SileroStream:
    """Judges each frame from the past alone, so that how the audio is divided cannot matter."""

    def __init__(self, model: ModelClient) -> None:
        self._model = model
        self._samples = np.zeros(VAD_CONTEXT_SAMPLES, np.float32)
        self._peaks = np.zeros(_PEAK_FRAMES + _DELAY_FRAMES - 1, np.float32)
        self._state: Floats | None = None
        self._vad_frames = self._sure_frames = 0

    async def push(self, samples: Floats, *, skip: bool = False) -> Floats:
        """For the 20 ms frames that this completes. With `skip`, none is speech."""
        samples = np.concatenate([self._samples, samples])
        count = (len(samples) - VAD_CONTEXT_SAMPLES) // VAD_FRAME_SAMPLES
        self._samples = samples[count * VAD_FRAME_SAMPLES :]
        if not count:
            return np.empty(0, np.float32)
        samples = samples[: VAD_CONTEXT_SAMPLES + count * VAD_FRAME_SAMPLES]
        gains, probabilities = self._gains(samples), np.zeros(count, np.float32)
        if not skip:
            sound = Sound(samples, gains, self._state)
            result: SpeechProbabilities = await self._model.submit(sound)
            probabilities, self._state = result.by_frame, result.state
        speech = probabilities * self._decide(probabilities)

        # A 20 ms frame goes by the VAD frame in which it ends.
        first, self._vad_frames = self._vad_frames, self._vad_frames + count
        done, due = (n * VAD_FRAME_SAMPLES // FRAME_SAMPLES for n in (first, self._vad_frames))
        ends = np.arange(done + 1, due + 1) * FRAME_SAMPLES
        return speech[(ends - 1) // VAD_FRAME_SAMPLES - first]

    def _gains(self, samples: Floats) -> Floats:
        peaks = np.abs(samples[VAD_CONTEXT_SAMPLES:]).reshape(-1, VAD_FRAME_SAMPLES).max(axis=1)
        history = np.concatenate([self._peaks, peaks])
        self._peaks = history[len(peaks) :]
        recent = np.maximum(sliding(np.maximum, history, _PEAK_FRAMES), 1e-9)
        wanted = _TARGET_PEAK / recent[:-_DELAY_FRAMES]
        gains: Floats = np.minimum(wanted, _HIGHEST_PEAK / recent[_DELAY_FRAMES:]).clip(
            1, _MAX_GAIN
        )
        return gains

    def _decide(self, probabilities: Floats) -> Flags:
        sure = probabilities >= _STARTS_AT
        settling = slice(max(0, _SETTLING_FRAMES - self._vad_frames))
        sure[settling] = probabilities[settling] >= _STARTS_AT_FIRST
        # The sure frames since the probability was last low.
        counts = self._sure_frames + sure.cumsum()
        counts -= np.maximum.accumulate(np.where(probabilities < _ENDS_BELOW, counts, 0))
        self._sure_frames = int(counts[-1])
        speech: Flags = counts >= _START_FRAMES
        return speech


class LiveVad:
    """For one track of a live stream."""

    def __init__(self, route: Route) -> None:
        self._silero = route.vad and SileroStream(route.vad)
        self._is_off = route.finals.description.vad == "off"
        self._level = LevelDetector()
        self.step_samples = VAD_FRAME_SAMPLES if self._silero else FRAME_SAMPLES
        """Frames are judged when the audio reaches a multiple of this."""
        self.hidden_pause_samples = _HIDDEN_PAUSE_SAMPLES if self._silero else 0

    async def push(self, samples: Floats, *, in_sentence: bool, attentive: bool) -> Floats:
        """Takes whole frames. Unless `attentive`, steady sound is not worth asking Silero about."""
        if self._silero and in_sentence:
            self._level.skip(samples)
            return await self._silero.push(samples)
        stands_out, loud = self._level.push(samples)
        if self._silero:
            return await self._silero.push(samples, skip=not (attentive or stands_out.any()))
        return (stands_out & loud | self._is_off).astype(np.float32)


async def find_speech(route: Route, samples: Floats, sound: Flags, context: int) -> Floats:
    """For part of a recording, less its first `context` samples. `sound` is its flags by level."""
    if not (model := route.vad):
        return (sound | (route.finals.description.vad == "off"))[context // FRAME_SAMPLES :].astype(
            np.float32
        )

    async def block(start: int) -> Floats:
        first = max(0, start - CONTEXT_SAMPLES)
        end = min(len(sound) * FRAME_SAMPLES, start + BLOCK_SAMPLES)
        steady = not sound[first // FRAME_SAMPLES : end // FRAME_SAMPLES].any()
        padded = np.zeros(end - first + (first - end) % VAD_FRAME_SAMPLES, np.float32)
        padded[: len(samples[first:end])] = samples[first:end]
        speech = await SileroStream(model).push(padded, skip=steady)
        return speech[(start - first) // FRAME_SAMPLES : (end - first) // FRAME_SAMPLES]

    return np.concatenate(await gather([*map(block, range(context, len(samples), BLOCK_SAMPLES))]))
