"""Groups frames of sound into bursts, and tells those that could be speech from steady ones."""

import numpy as np

from paraserve.audio.level import FRAME_SAMPLES, Flags
from paraserve.messages.arrays import Floats

PAUSE_FRAMES = 50
"""This many frames without sound end a burst."""
SHORTEST_FRAMES = 8
"""A burst with fewer frames of sound is a click."""
MARGIN_FRAMES = 20
"""A model is given this much on each side of a burst."""

# Speech falls nearly silent between syllables, and most music does not. A frame is in such a dip if
# it is 15 dB under the burst's loud frames.
_LOUD_PERCENTILE = 90
_DIP_ENERGY_RATIO = 10 ** (-15 / 10)
_MIN_FRACTION_IN_DIPS = 0.15


def find_bursts(sound: Flags) -> list[slice]:
    active = np.flatnonzero(sound)
    groups = np.split(active, np.flatnonzero(np.diff(active) > PAUSE_FRAMES) + 1)
    return [
        slice(int(each[0]), int(each[-1]) + 1) for each in groups if len(each) >= SHORTEST_FRAMES
    ]


def is_speech_like(samples: Floats) -> bool:
    """Takes a burst, without the quiet around it."""
    frames = samples[: len(samples) - len(samples) % FRAME_SAMPLES].reshape(-1, FRAME_SAMPLES)
    energies = frames.var(axis=1)
    in_dips = energies < np.percentile(energies, _LOUD_PERCENTILE) * _DIP_ENERGY_RATIO
    return bool(in_dips.mean() >= _MIN_FRACTION_IN_DIPS)
