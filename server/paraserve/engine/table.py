"""Memory that one worker writes its jobs' samples to, and that its engine reads them from.

Each worker has its own, so none can touch another's. A job is sent once its samples are all there,
and names exactly those. It is a `memfd`, since Docker gives `/dev/shm` only 64 MB.
"""

import mmap
import os
from collections import defaultdict

import numpy as np

from paraserve.errors import OverloadedError
from paraserve.messages.arrays import Floats

# Only the pages in use take memory.
_BYTES = 16 << 30
_SAMPLE_BYTES = 4
_SMALLEST_SLOT = 1 << 14
# Free slots keep their pages up to this many samples, so that steady load takes no page faults.
_KEPT_SAMPLES = 4 << 20


def create_table() -> int:
    """Gives its descriptor."""
    os.ftruncate(descriptor := os.memfd_create("paraserve"), _BYTES)
    return descriptor


def read_table(descriptor: int) -> Floats:
    """The engine's view, which lasts as long as any part of it is in use."""
    return np.frombuffer(mmap.mmap(descriptor, _BYTES, prot=mmap.PROT_READ), np.float32)


class Table:
    """The worker's side. A slot's size is a power of two, and never changes."""

    def __init__(self, descriptor: int) -> None:
        self._memory = mmap.mmap(descriptor, _BYTES)
        self._samples = np.frombuffer(self._memory, np.float32)
        self._sizes: dict[int, int] = {}
        self._warm: dict[int, list[int]] = defaultdict(list)
        self._cold: dict[int, list[int]] = defaultdict(list)
        self._end = self._kept = 0

    def put(self, arrays: list[Floats]) -> tuple[int, int]:
        """One after another in a slot. Gives where they start and end."""
        size = max(_SMALLEST_SLOT, 1 << (sum(map(len, arrays)) - 1).bit_length())
        if self._warm[size]:
            start, self._kept = self._warm[size].pop(), self._kept - size
        elif self._cold[size]:
            start = self._cold[size].pop()
        elif self._end + size <= len(self._samples):
            start, self._end = self._end, self._end + size
            self._sizes[start] = size
        else:
            raise OverloadedError("The worker has no room for more queued audio; retry later.")
        end = start
        for each in arrays:
            self._samples[end : (end := end + len(each))] = each
        return start, end

    def free(self, start: int) -> None:
        """Once the engine has finished with the slot."""
        if self._kept + (size := self._sizes[start]) <= _KEPT_SAMPLES:
            self._warm[size].append(start)
            self._kept += size
        else:
            self._memory.madvise(mmap.MADV_REMOVE, start * _SAMPLE_BYTES, size * _SAMPLE_BYTES)
            self._cold[size].append(start)
