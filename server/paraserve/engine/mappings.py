"""Lets an idle process count its memory-mapped weights once."""

import ctypes
import mmap
import os
from pathlib import Path

_MAPS = Path("/proc/self/maps")


class Mappings:
    """The parts of files in `folder` that this process has mapped so far."""

    def __init__(self, folder: Path) -> None:
        self._folder = os.fsencode(folder.resolve())
        self._ranges = self._find()

    def release(self) -> None:
        """Their pages stay cached and come back when read, but no longer count as resident."""
        if ranges := self._ranges & self._find():
            advise = ctypes.CDLL(None).madvise
            for start, end in ranges:
                advise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)

    def _find(self) -> set[tuple[int, int]]:
        lines = _MAPS.read_bytes().splitlines() if _MAPS.exists() else []
        spans = (line.split()[0].split(b"-") for line in lines if self._folder in line)
        return {(int(start, 16), int(end, 16)) for start, end in spans}
