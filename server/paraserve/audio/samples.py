"""Brings decoded audio of any rate and channel count to 16 kHz tracks."""

import numpy as np
import soxr

from paraserve.errors import InvalidRequestError, TooLargeError
from paraserve.messages.arrays import SAMPLE_RATE, Floats

LOWEST_RATE, HIGHEST_RATE = 4_000, 384_000
MOST_CHANNELS = 32
# Lossy codecs and loose mixes overshoot 1 a little; int16 values are far beyond.
_LOUDEST = 16


class Converter:
    """The output does not depend on how the input is divided."""

    def __init__(self, sample_rate: int, channels: int, *, separate: bool) -> None:
        if not LOWEST_RATE <= sample_rate <= HIGHEST_RATE:
            raise InvalidRequestError(
                f"The sample rate is {sample_rate} Hz; it must be {LOWEST_RATE} to {HIGHEST_RATE}."
            )
        if not 1 <= channels <= MOST_CHANNELS:
            raise InvalidRequestError(
                f"The audio has {channels} channels; 1 to {MOST_CHANNELS} work."
            )
        self.tracks = channels if separate else 1
        self._ratio = SAMPLE_RATE / sample_rate
        self._resampler = None
        if sample_rate != SAMPLE_RATE:
            self._resampler = soxr.ResampleStream(sample_rate, SAMPLE_RATE, self.tracks)

    def convert(self, frames: Floats) -> Floats:
        """`frames` is [samples, channels]."""
        if (channels := frames.shape[1]) > self.tracks:
            mix = frames[:, :1]
            for channel in range(1, channels):
                mix = mix + frames[:, channel : channel + 1]
            frames = mix / channels
        return self._resampler.resample_chunk(frames) if self._resampler else frames

    def most_samples(self, frames: int) -> float:
        """The most that `convert` could give for this many frames."""
        return frames * self._ratio + (self._resampler.delay() + 1 if self._resampler else 0)

    def flush(self) -> Floats:
        """What the resampler still holds. More audio may follow."""
        rest: Floats = np.empty((0, self.tracks), np.float32)
        if self._resampler:
            rest = self._resampler.resample_chunk(rest, last=True)
            self._resampler.clear()
        return rest


def check_duration(seconds: float, most_hours: float) -> None:
    if seconds > most_hours * 3600:
        raise TooLargeError(
            f"The recording is longer than {most_hours:g} hours; split it, or raise"
            " --max-audio-hours."
        )


def check_floats(frames: Floats) -> Floats:
    peak = np.abs(frames).max(initial=0)
    if not np.isfinite(peak):
        raise InvalidRequestError("The audio holds NaN or infinite samples. Is it really float32?")
    if peak > _LOUDEST:
        raise InvalidRequestError(
            f"Float samples reach {peak:.3g} but must lie in [-1, 1]. Divide them by 32768, if the"
            " audio is really float32."
        )
    return frames
