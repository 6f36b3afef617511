"""Tunes the allocator and the garbage collector for a long-running process."""

import ctypes
import gc
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_KEPT_BYTES = 32 << 20


def return_freed() -> None:
    """Loading and long utterances leave holes in the heap, which glibc keeps unless asked."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def settle() -> None:
    """Call after start-up."""
    # A full collection stalls every stream, so there are fewer, of fewer objects.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
    if platform.libc_ver()[0] == "glibc":
        # Otherwise each request's buffers go back to the system, and fault in page by page.
        for parameter in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(parameter, _KEPT_BYTES)
