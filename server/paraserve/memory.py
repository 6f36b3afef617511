"""Tunes the allocator and the garbage collector for a long-running process."""

import ctypes
import gc
import platform

from paraserve.cores import usable_cores

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_CORES_AN_ARENA = 4
_KEPT_BYTES = 32 << 20


def return_freed() -> None:
    """Loading and long utterances leave holes in the heap, which glibc keeps unless asked."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def tune_allocator() -> None:
    """Call before any thread starts."""
    if platform.libc_ver()[0] == "glibc":
        set_option = ctypes.CDLL(None).mallopt
        # Otherwise each request's buffers go back to the system, and fault in page by page.
        set_option(_M_TRIM_THRESHOLD, _KEPT_BYTES)
        set_option(_M_MMAP_THRESHOLD, _KEPT_BYTES)
        # Only the first arena can be emptied on request, so threads share few.
        set_option(_M_ARENA_MAX, max(1, usable_cores() // _CORES_AN_ARENA))


def settle() -> None:
    """Call after start-up. A full collection stalls every stream, so those get rare."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
