"""Token times from the timing head, whose weights pass a whole number where a token starts."""

import numpy as np

from paraserve.messages.arrays import Doubles, Floats

_THRESHOLD = 1 - 1e-4
# FunASR's corrections: peaks come 30 ms late, and a token lasts no longer than 240 ms.
_DELAY_STEPS = 1.5
_LONGEST_STEPS = 12


def token_times(step_weights: Floats, count: int) -> Doubles:
    """The start, middle and end of each of `count` tokens, in steps."""
    totals = step_weights.cumsum(dtype=np.float64)
    peaks = np.searchsorted(totals * count, np.arange(1, count + 1) * _THRESHOLD * totals[-1])
    starts = np.maximum(peaks - _DELAY_STEPS, 0)
    ends = np.minimum(np.append(starts[1:], len(totals)), starts + _LONGEST_STEPS)
    return np.stack([starts, (starts + ends) / 2, ends], axis=1).ravel()
