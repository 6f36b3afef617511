"""The level detector: speech is sound that rises and falls in some band, at any volume.

Each band's floor is its lowest level within a second, so steady hiss, hum and tones never count.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from paraserve.messages.arrays import SAMPLE_RATE, Array, Floats

FRAME_SAMPLES = 320
FRAME_SECONDS = FRAME_SAMPLES / SAMPLE_RATE

Flags = NDArray[np.bool_]

_BAND_EDGES = np.array([150, 500, 900, 1400, 2200, 3400, 5000, 7500]) * FRAME_SAMPLES // SAMPLE_RATE
_SMOOTHING_FRAMES = 3
_FLOOR_FRAMES = 50
_PEAK_FRAMES = 100
_ABOVE_FLOOR = 10 ** (11 / 10)
# Breath and echo this far below recent speech are a pause, however quiet the room.
_BELOW_PEAK = 10 ** (-35 / 10)
# The rounding noise of 16-bit samples, so that digital silence is no floor to stand out from.
_QUIETEST = np.diff(_BAND_EDGES).astype(np.float32) * (3 / 8 / 12 / 32768**2)
# A click, once smoothed, lasts four frames.
_SHORTEST_SPEECH_FRAMES = 5
_QUIET_FRAMES = 5
_HISTORY_FRAMES = _PEAK_FRAMES + _SMOOTHING_FRAMES - 2


class LevelDetector:
    """Judges each frame from the past alone, so that packet sizes cannot matter."""

    def __init__(self) -> None:
        self._energies: Floats | None = None
        self._skipped: list[Floats] = []

    def skip(self, samples: Floats) -> None:
        """Takes whole frames that need no judging. Only the last of them will be looked at."""
        self._skipped += [samples] if len(samples) else []
        if sum(map(len, self._skipped[1:])) >= _HISTORY_FRAMES * FRAME_SAMPLES:
            del self._skipped[0]

    def push(self, samples: Floats) -> tuple[Flags, Flags]:
        """Takes whole frames. Gives those that stand out from the floor, and the loud ones."""
        if not (count := len(samples) // FRAME_SAMPLES):
            return np.empty(0, np.bool_), np.empty(0, np.bool_)
        energies, self._skipped = _band_energies(np.concatenate([*self._skipped, samples])), []
        if self._energies is None:
            self._energies = energies[:1].repeat(_HISTORY_FRAMES, axis=0)
        energies = np.concatenate([self._energies, energies])[-_HISTORY_FRAMES - count :]
        self._energies = energies[count:]
        levels = _smooth(energies)
        totals = levels.sum(axis=1)
        floors = sliding(np.minimum, levels[_PEAK_FRAMES - _FLOOR_FRAMES :], _FLOOR_FRAMES)
        peaks = sliding(np.maximum, totals, _PEAK_FRAMES)
        loud = totals[-count:] > peaks * _BELOW_PEAK
        return np.logical_or.reduce(levels[-count:] > floors * _ABOVE_FLOOR, axis=1), loud


def find_sound(samples: Floats) -> Flags:
    """Judges each frame of finished audio. All are False if it holds no speech.

    With hindsight, a noise that starts and then stays is not speech either.
    """
    if (count := -(-len(samples) // FRAME_SAMPLES)) < _SHORTEST_SPEECH_FRAMES:
        return np.zeros(count, np.bool_)
    mirrored = samples[-2 : -2 - FRAME_SAMPLES : -1][: count * FRAME_SAMPLES - len(samples)]
    energies = _band_energies(np.concatenate([samples, mirrored]))
    levels = _smooth(_extend(energies, _SMOOTHING_FRAMES // 2))
    window = min(_FLOOR_FRAMES, len(levels))
    lows = _extend(sliding(np.minimum, levels, window), window - 1)
    floors = sliding(np.maximum, lows, window)
    totals = levels.sum(axis=1)
    peaks = sliding(np.maximum, _extend(totals, _FLOOR_FRAMES), 2 * _FLOOR_FRAMES + 1)
    speech: Flags = (levels > floors * _ABOVE_FLOOR).any(axis=1) & (totals > peaks * _BELOW_PEAK)
    sustained = sliding(np.logical_and, speech, _SHORTEST_SPEECH_FRAMES).any()
    return speech & sustained


def quietest_frame(samples: Floats) -> int:
    """Where speech that has no pause is best cut."""
    levels = np.convolve(_band_energies(samples).sum(axis=1), np.ones(_QUIET_FRAMES), "valid")
    return int(levels.argmin()) + _QUIET_FRAMES // 2


def _band_energies(samples: Floats) -> Floats:
    frames = samples[: len(samples) - len(samples) % FRAME_SAMPLES].reshape(-1, FRAME_SAMPLES)
    # Real and imaginary parts alternate.
    parts = np.fft.rfft(frames * _window(), norm="ortho")[:, : _BAND_EDGES[-1]].view(np.float32)
    energies: Floats = np.add.reduceat(parts * parts, 2 * _BAND_EDGES[:-1], axis=1) + _QUIETEST
    return energies


@cache
def _window() -> Floats:
    return np.hanning(FRAME_SAMPLES).astype(np.float32)


def _smooth(energies: Floats) -> Floats:
    levels: Floats = energies[:-2] + energies[1:-1] + energies[2:]
    return levels


def _extend(values: Floats, count: int) -> Floats:
    """Repeats the first and last entries."""
    return values.take(np.arange(-count, len(values) + count), axis=0, mode="clip")


def sliding(combine: np.ufunc, values: Array, window: int) -> Array:
    """The minimum or maximum of each whole window, by doubling."""
    covered = 1
    while covered < window:
        step = min(covered, window - covered)
        values = combine(values[:-step], values[step:])
        covered += step
    return values
