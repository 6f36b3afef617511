"""Lays items of different lengths out as one rectangular batch."""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from paraserve.messages.arrays import Array, Floats, Ints
from paraserve.runtime.device import Device

FILL = 0.0
"""What padding holds. No result depends on it."""

BUCKETS = (32, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1280, 1536)
# A product with a single row takes another kernel, which rounds differently.
_FEWEST_ROWS = 2


def bucket(rows: int, device: Device) -> int:
    """The number of rows that an item of this length takes when it runs alone."""
    return next_bucket(rows) if device.bucketed else max(rows, _FEWEST_ROWS)


def next_bucket(rows: int) -> int:
    return rows if rows > BUCKETS[-1] else BUCKETS[bisect_left(BUCKETS, rows)]


def pad(items: Sequence[Floats], length: int) -> Floats:
    """Fills or cuts each item to `length`."""
    # Filling it all takes the page faults without the GIL.
    batch = np.full((len(items), length, *items[0].shape[1:]), FILL, np.float32)
    # numpy gives up the GIL for each copy, and a busy engine then queues to get it back.
    flat, step = batch.data.cast("B"), batch[0].nbytes
    for index, item in enumerate(items):
        if item.size:
            data = np.ascontiguousarray(item[:length], np.float32).data.cast("B")
            flat[index * step : index * step + len(data)] = data
    return batch


def describe_rows(name: str, lengths: Ints, padded_length: int) -> dict[str, Array]:
    """The feeds for `Network.rows_input`."""
    mask = np.arange(padded_length)[:, None] < lengths[:, None, None]
    return {f"{name}_mask": mask, f"{name}_lengths": lengths}
