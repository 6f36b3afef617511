"""Tunes the allocator and the garbage collector for a long-running process."""

import ctypes
import gc
import mmap
import os
import platform
import time
from pathlib import Path

from paraserve import threads

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_KEPT_BYTES = 32 << 20
_COLLECT_SECONDS = 10
_MAPS = Path("/proc/self/maps")


def return_freed() -> None:
    """Loading and long utterances leave holes in the heap, which glibc keeps unless asked."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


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


def tune_allocator() -> None:
    if platform.libc_ver()[0] == "glibc":
        set_option = ctypes.CDLL(None).mallopt
        # Otherwise each request's buffers go back to the system, and fault in page by page.
        set_option(_M_TRIM_THRESHOLD, _KEPT_BYTES)
        set_option(_M_MMAP_THRESHOLD, _KEPT_BYTES)


def settle() -> None:
    """Call after start-up. Collections stall every stream, so they skip what exists by now.

    They also go by the clock: Python counts objects, and a few can hold megabytes of audio.
    """
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
    threads.start("collector", _keep_collecting)


def _keep_collecting() -> None:
    while True:
        time.sleep(_COLLECT_SECONDS)
        gc.collect()
