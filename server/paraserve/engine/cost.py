"""Measures how much of its device a model needs, from which the default limits follow."""

import time

from paraserve.cores import usable_cores
from paraserve.engine.workload import Workload
from paraserve.errors import InferenceError
from paraserve.models.loading import LoadedModel
from paraserve.scheduling.queues import Lane
from paraserve.windows import CENTRE_ROWS, WINDOW_ROWS

# A GPU shows its speed only on full batches; a core shows it on little, and start-up stays short.
_CUDA_SECONDS, _CPU_SECONDS, _CPU_ITEMS = 5.0, 2.5, 4
_ENOUGH_SECONDS, _MOST_RUNS = 0.1, 5


def measure_cost(loaded: LoadedModel, workload: Workload, lane: Lane, threads: int) -> float:
    """The share of the device that one second of audio a second takes."""
    on_gpu, row_seconds = loaded.device.is_cuda, loaded.card.stacking.row_seconds
    rows = new_rows = round((_CUDA_SECONDS if on_gpu else _CPU_SECONDS) / row_seconds)
    if workload.streaming:
        rows, new_rows = WINDOW_ROWS, CENTRE_ROWS
    most = lane.max_rows // lane.padded_rows(rows) if on_gpu else _CPU_ITEMS
    items = workload.made_up(min(lane.max_items, most), rows)
    # A thread's own clock is not fooled by whatever else is busy while the server starts.
    clock = time.perf_counter if on_gpu else time.thread_time
    times: list[float] = []
    while sum(times) < _ENOUGH_SECONDS and len(times) < _MOST_RUNS:
        started = clock()
        try:
            workload.run(loaded.model, items)
            times.append(clock() - started)
        except InferenceError:
            if len(items) == 1:
                raise
            items, times = items[: len(items) // 2], []  # Memory is capped.
    side_by_side = 1 if on_gpu else min(threads, usable_cores())
    return min(times) / (len(items) * new_rows * row_seconds) / side_by_side
