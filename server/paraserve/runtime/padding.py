"""Lays items of different lengths out as one rectangular batch."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from functools import cache

import numpy as np

from paraserve.messages.arrays import Array, Floats, Ints
from paraserve.runtime.device import Device
from paraserve.runtime.staging import staging_buffer

FILL = 0.0
"""What padding holds. No result depends on it."""

BUCKETS = (32, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1280, 1536)
# A product with a single row takes another kernel, which rounds differently.
FEWEST_ROWS = 2


def bucket(rows: int, device: Device) -> int:
    """The number of rows that an item of this length takes when it runs alone."""
    return next_bucket(rows) if device.bucketed else max(rows, FEWEST_ROWS)


def next_bucket(rows: int) -> int:
    return rows if rows > BUCKETS[-1] else BUCKETS[bisect_left(BUCKETS, rows)]


def pad(items: Sequence[Floats], length: int, device: Device | None = None) -> Floats:
    """Fills or cuts each item to `length`. Give the `device` for a batch's one large input."""
    shape = len(items), length, *items[0].shape[1:]
    size = int(math.prod(shape))
    batch = staging_buffer(size) if device and device.is_cuda else np.empty(size, np.float32)
    # numpy gives up the GIL for each copy, and a busy engine then queues to get it back.
    flat, step = batch.data, size // len(items)
    filler = _filler(FILL, 1 << step.bit_length())
    for start, item in zip(range(0, size, step), items, strict=True):
        data = np.ascontiguousarray(item, np.float32).ravel().data[:step]
        flat[start : (end := start + len(data))] = data
        if end < start + step:
            flat[end : start + step] = filler[: start + step - end]
    return batch.reshape(shape)


@cache
def _filler(value: float, size: int) -> memoryview:
    return np.full(size, value, np.float32).data


def describe_rows(name: str, lengths: Ints, padded_length: int) -> dict[str, Array]:
    """The feeds for `Network.rows_input`."""
    mask = np.arange(padded_length)[:, None] < lengths[:, None, None]
    return {f"{name}_mask": mask, f"{name}_lengths": lengths}
