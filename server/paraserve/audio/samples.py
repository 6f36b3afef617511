"""Brings decoded audio of any rate and channel count to 16 kHz tracks."""

import numpy as np
import soxr

from paraserve.errors import InvalidRequestError, TooLargeError
from paraserve.messages.arrays import SAMPLE_RATE, Floats

LOWEST_RATE, HIGHEST_RATE = 4_000, 384_000
MAX_CHANNELS = 32
# Lossy codecs and loose mixes overshoot 1 a little; int16 values are far beyond.
_LOUDEST = 16
_MIX_BLOCKS_PER_SECOND = 20
# Each change of format costs a new resampler. This many are free, and one more for each second.
_FREE_CHANGES = 16


class Converter:
    """The output does not depend on how the input is divided."""

    def __init__(
        self, sample_rate: int, channels: int, *, separate: bool, floats: bool = False
    ) -> None:
        """`floats` is for a file of float samples, which may be on the scale of 16-bit integers."""
        if not LOWEST_RATE <= sample_rate <= HIGHEST_RATE:
            raise InvalidRequestError(
                f"The sample rate is {sample_rate} Hz; it must be {LOWEST_RATE} to {HIGHEST_RATE}."
            )
        if not 1 <= channels <= MAX_CHANNELS:
            raise InvalidRequestError(
                f"The audio has {channels} channels; 1 to {MAX_CHANNELS} work."
            )
        self.tracks = channels if separate else 1
        self._ratio = SAMPLE_RATE / sample_rate
        self._held: Floats = np.empty((0, channels), np.float32)
        self._block = sample_rate // _MIX_BLOCKS_PER_SECOND if channels > self.tracks else 1
        self._opening = sample_rate if floats else 0
        self._floats, self._scale = floats, 1.0
        self._changes_left: float = _FREE_CHANGES
        self._resampler = None
        if sample_rate != SAMPLE_RATE:
            self._resampler = soxr.ResampleStream(sample_rate, SAMPLE_RATE, self.tracks)

    def follow(self, before: "Converter | None") -> None:
        """For audio that changes its format on the way."""
        if not before:
            return
        if before.tracks != self.tracks:
            raise InvalidRequestError(
                "The number of channels changes on the way, so they can only be mixed."
            )
        self._changes_left = before._changes_left - 1
        if self._changes_left < 0:
            raise InvalidRequestError("The audio changes its format more than once a second.")

    def convert(self, frames: Floats, *, last: bool = False) -> Floats:
        """`frames` is [samples, channels]. More audio may follow even the `last`."""
        self._changes_left += len(frames) * self._ratio / SAMPLE_RATE
        frames = np.concatenate([self._held, frames]) if len(self._held) else frames
        ready = len(frames) - len(frames) % self._block if len(frames) >= self._opening else 0
        ready = len(frames) if last else ready
        frames, self._held = frames[:ready], frames[ready:]
        if self._floats and len(frames):
            frames = check_floats(self._to_unit_scale(frames))
        if frames.shape[1] > self.tracks:
            frames = _mix(frames, self._block)
        if self._resampler:
            frames = self._resampler.resample_chunk(np.ascontiguousarray(frames), last=last)
            if last:
                self._resampler.clear()
        return frames

    def most_samples(self, frames: int) -> float:
        """The most that `convert` could give for this many frames."""
        delay = self._resampler.delay() + 1 if self._resampler else 0
        return (frames + len(self._held)) * self._ratio + delay

    def flush(self) -> Floats:
        return self.convert(self._held[:0], last=True)

    def _to_unit_scale(self, frames: Floats) -> Floats:
        """The first second decides. If that is too quiet to tell, the first huge sample does."""
        opening, self._opening = np.abs(frames[: self._opening]), 0
        if opening.max(initial=0) > (1 if (opening % 1 == 0).all() else _LOUDEST):
            self._scale = 1 / 32768
        scaled = frames * np.float32(self._scale)
        if self._scale == 1 and (huge := (np.abs(frames) > _LOUDEST).any(axis=1)).any():
            self._scale = 1 / 32768
            scaled[huge.argmax() :] *= self._scale
        return scaled


def _mix(frames: Floats, block: int) -> Floats:
    """The mean of the channels. In a block where they cancel, one of the loudest stands in."""
    count, channels = frames.shape
    blocks = np.zeros((channels, -(-count // block), block), np.float32)
    blocks.reshape(channels, -1)[:, :count] = frames.T
    total = blocks.sum(axis=0)
    energies = np.einsum("cbs,cbs->cb", blocks, blocks)
    loudest = energies.max(axis=0)
    cancelled = np.flatnonzero(np.einsum("bs,bs->b", total, total) < loudest / 2)
    mixed: Floats = total / channels
    mixed[cancelled] = blocks[(energies > loudest / 2).argmax(axis=0)[cancelled], cancelled]
    return mixed.reshape(-1, 1)[:count]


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
