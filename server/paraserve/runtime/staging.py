"""Each thread's buffer for a batch's samples on their way to a GPU."""

import ctypes
import threading
import weakref

import numpy as np

from paraserve.messages.arrays import Floats
from paraserve.runtime import device

_own = threading.local()


def staging_buffer(size: int) -> Floats:
    """It is overwritten by the same thread's next batch. Warm-up brings it to its full size."""
    if size > len(getattr(_own, "buffer", ())):
        _own.buffer = _page_locked(1 << (size - 1).bit_length())
    buffer: Floats = _own.buffer[:size]
    return buffer


def _page_locked(size: int) -> Floats:
    """The GPU reads such memory by itself. Any other is first copied by the driver."""
    buffer, runtime = np.zeros(size, np.float32), device.cuda_runtime()
    address = ctypes.c_void_p(buffer.ctypes.data)
    if runtime.cudaHostRegister(address, ctypes.c_size_t(buffer.nbytes), 0):
        runtime.cudaGetLastError()  # Or the next run would report it. The buffer is only slower.
    else:
        weakref.finalize(buffer, runtime.cudaHostUnregister, address).atexit = False
    return buffer
