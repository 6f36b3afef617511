"""Tunes the allocator and the garbage collector for a long-running process."""

import ctypes
import gc
import platform
import time

from paraserve import threads

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_KEPT_BYTES = 32 << 20
_COLLECT_SECONDS = 10


def return_freed() -> None:
    """Loading and long utterances leave holes in the heap, which glibc keeps unless asked."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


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
