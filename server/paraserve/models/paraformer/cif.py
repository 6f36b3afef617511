"""Continuous integrate-and-fire (CIF): frames become tokens as their weights add up to 1, 2, 3...

The weights are added up in float64 and the tokens counted once, so no two counts can disagree.
"""

from itertools import pairwise

import numpy as np

from paraserve.errors import NotFiniteError
from paraserve.messages.arrays import Doubles, Floats, Ints
from paraserve.messages.jobs import TIMES_PER_TOKEN
from paraserve.messages.windows import CENTRE_FRAMES, LEFT_FRAMES, RIGHT_FRAMES
from paraserve.runtime.graph import Value
from paraserve.runtime.layers import Network

# The shares of a token's weight at which it starts, is half done, and ends.
_TIME_LEVELS = np.linspace(0.15, 0.85, TIMES_PER_TOKEN)
IN_CENTRE = np.repeat([False, True, False], [LEFT_FRAMES, CENTRE_FRAMES, RIGHT_FRAMES])
"""The frames of a stream's window whose weights count."""


def running_totals(weights: Floats, carried: Doubles | float = 0) -> Doubles:
    """The total before each frame and after the last: [batch, frames + 1]."""
    if not np.isfinite(weights).all():
        raise NotFiniteError
    totals = np.empty((len(weights), weights.shape[1] + 1))
    totals[:, 0] = carried
    totals[:, 1:] = weights
    return totals.cumsum(axis=1)


def token_times(
    totals: Doubles, lengths: Ints, final_totals: Doubles, first_frames: Ints, frame_seconds: float
) -> list[Doubles]:
    """The seconds at which each item's total passes each level. `final_totals` include any tail.

    `np.interp` would give up the GIL for each item, and a busy engine then queues to get it back.
    """
    levels = (np.arange(int(final_totals.max()) + 1)[:, None] + _TIME_LEVELS).ravel()
    edges = np.column_stack([totals, final_totals])
    passed = levels.searchsorted(edges, "right")
    item, frame = np.divmod(np.arange(totals.size).repeat(np.diff(passed).ravel()), totals.shape[1])
    ends = (passed[:, -1] - passed[:, 0]).cumsum()
    level = levels[np.arange(len(item)) + (passed[:, -1] - ends)[item]]
    before, after = edges[item, frame], edges[item, frame + 1]
    frames = np.minimum(frame + (level - before) / (after - before), lengths[item])
    seconds = (frames + first_frames[item]) * frame_seconds
    return [seconds[start:end] for start, end in pairwise([0, *ends.tolist()])]


def add_embeddings(net: Network, hidden: Value, totals: Value, numbers: Value) -> Value:
    """Takes totals as [batch, 1, frames + 1], and the tokens' numbers as [batch, tokens, 1].

    Token u takes from each frame the part of that frame's weight that lies between u and u + 1.
    """
    filled = net.op("Clip", net.op("Sub", totals, numbers), np.float32(0), np.float32(1))
    shares = net.op("Sub", net.slice(filled, 2, 1), net.slice(filled, 2, 0, -1))
    return net.sparse_product(shares, hidden)
