"""One arena for each device, which all sessions draw their scratch memory from.

Each session's own would keep its peak for good. Without one, a CPU is 7% slower, since the C
allocator does not hand back the blocks that are still in the cache.
"""

from contextlib import suppress
from functools import cache, partial

import numpy as np
import onnxruntime as ort
from onnxruntime.datasets import get_example

from paraserve import process
from paraserve.runtime.device import CPU_PROVIDER, CUDA_PROVIDER, gpu_bytes_free_and_total

# An arena grows until nothing is left and keeps it, but CUDA's libraries allocate outside it.
_MAX_FRACTION_OF_FREE = 0.9


def share_gpu_arena(limit_megabytes: int | None) -> None:
    """For the sessions opened after this. It holds their weights too."""
    free, _ = gpu_bytes_free_and_total()
    max_bytes = int(free * _MAX_FRACTION_OF_FREE)
    if limit_megabytes:
        max_bytes = min(max_bytes, limit_megabytes << 20)
    with suppress(RuntimeError):  # An earlier engine in this process has done it.
        _register(CUDA_PROVIDER, "Cuda", {"max_mem": max_bytes})


@cache
def share_cpu_arena() -> None:
    """`process.return_freed` shrinks it."""
    _register(CPU_PROVIDER, "Cpu", {})
    options, shrinking = ort.SessionOptions(), ort.RunOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.use_env_allocators", "1")
    shrinking.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    # Only a run can do that, and any will do.
    session = ort.InferenceSession(get_example("mul_1.onnx"), options, [CPU_PROVIDER])
    feeds = {"X": np.zeros((3, 2), np.float32)}
    process.other_heaps.append(partial(session.run, None, feeds, shrinking))


def _register(provider: str, name: str, settings: dict[str, int]) -> None:
    kind = ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    memory = ort.OrtMemoryInfo(name, kind, 0, ort.OrtMemType.DEFAULT)
    ort.create_and_register_allocator_v2(provider, memory, {}, ort.OrtArenaCfg(settings))
