"""Measures how much of its device a model needs, from which the default limits follow."""

import time

from paraserve.engine.dummy import dummy_batch
from paraserve.engine.runner import ModelRunner
from paraserve.errors import InferenceError
from paraserve.messages.arrays import SAMPLE_RATE
from paraserve.messages.description import ModelKind
from paraserve.messages.frames import VAD_FRAME_SAMPLES
from paraserve.messages.windows import CENTRE_FRAMES, WINDOW_FRAMES
from paraserve.process import usable_cores

# A GPU shows its speed only on full batches; a core shows it on little, and start-up stays short.
_CUDA_SECONDS, _CPU_SECONDS, _CPU_ITEMS = 5.0, 2.5, 4
_ENOUGH_SECONDS, _MAX_RUNS = 0.1, 5


def measure_cost(runner: ModelRunner, threads: int) -> float:
    """The share of the device that it takes to keep up with real time."""
    on_gpu, frame_seconds = runner.device.is_cuda, runner.description.frame_rate.frame_seconds
    if runner.description.kind is ModelKind.VAD:
        frame_seconds = VAD_FRAME_SAMPLES / SAMPLE_RATE
    frames = new_frames = round((_CUDA_SECONDS if on_gpu else _CPU_SECONDS) / frame_seconds)
    if runner.description.kind is ModelKind.STREAMING:
        frames, new_frames = WINDOW_FRAMES, CENTRE_FRAMES
    most = runner.max_frames // runner.padded_frames(frames) if on_gpu else _CPU_ITEMS
    items = dummy_batch(runner.description, min(runner.max_items, most), frames)
    # A thread's own clock is not fooled by whatever else is busy while the server starts.
    clock = time.perf_counter if on_gpu else time.thread_time
    times: list[float] = []
    # On a GPU, the first run also page-locks this thread's staging buffer.
    while len(times) <= on_gpu or (sum(times) < _ENOUGH_SECONDS and len(times) < _MAX_RUNS):
        started = clock()
        try:
            runner.run_on(runner.model, items)
            times.append(clock() - started)
        except InferenceError:
            if len(items) == 1:
                raise
            items, times = items[: len(items) // 2], []  # Memory is capped.
    side_by_side = 1 if on_gpu else min(threads, usable_cores())
    return min(times) / (len(items) * new_frames * frame_seconds) / side_by_side
