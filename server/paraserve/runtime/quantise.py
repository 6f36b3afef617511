"""Signed 8-bit weights that cannot saturate."""

import numpy as np
from numpy.typing import NDArray

from paraserve.messages.arrays import Floats


def quantise(weight: Floats) -> tuple[NDArray[np.int8], Floats]:
    """Returns an [inputs, outputs] matrix as integers, and a scale for each output.

    Without VNNI, x86 adds the products of two neighbouring inputs in 16 bits. Keeping the sum of
    each such pair of weights within 128 rules out overflow, for less than half a bit.
    """
    pairs = weight[:-1:2] + weight[1::2]
    largest = np.maximum(np.abs(weight).max(axis=0), np.abs(pairs).max(axis=0))
    scale: Floats = np.maximum(largest / 127, np.finfo(np.float32).tiny)
    return np.rint(weight / scale).astype(np.int8), scale
