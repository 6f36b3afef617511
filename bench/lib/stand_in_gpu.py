"""Stands in for ONNX Runtime on an H100. It computes nothing, and takes the time that that would.

Measured on an H100: the time of a full batch of either Paraformer. Assumed: the part of it that is
fixed, the speed of copies, and all of Silero's time.
"""

import ctypes
import threading
import time
from contextlib import ExitStack
from types import SimpleNamespace
from unittest import mock

import numpy as np
import onnx

from paraserve.messages.windows import CENTRE_FRAMES, WINDOW_FRAMES
from paraserve.models.rebuild import building
from paraserve.runtime import session
from paraserve.runtime.device import Device

H100 = Device("cuda", "a simulated H100", bucketed=True)
# 128 files of 5 s ran at 12,200 times real time, and 512 chunks at 4,400.
FIXED_SECONDS = 0.006
FILE_FRAME_SECONDS = (128 * 5 / 12_200 - FIXED_SECONDS) / (128 * 96)
CHUNK_SECONDS = (512 * 0.6 / 4400 - FIXED_SECONDS) / 512
ENCODER_SHARE = 0.75
VAD_FIXED_SECONDS, VAD_STEP_SECONDS, VAD_FRAME_SECONDS = 3e-4, 5e-6, 1e-7
COPY_SECONDS, SMALL_BYTES, BYTES_PER_SECOND = 15e-6, 1 << 16, 25e9
TOKENS_PER_FRAME = 0.28

HOLDING_THE_GIL, FREEING_THE_GIL = ctypes.PyDLL(None), ctypes.CDLL(None)
_driver_buffer = np.ones(4 << 20, np.uint8)


class Gpu:
    """Runs that overlap take turns, kernel by kernel, so each gets an equal share."""

    def __init__(self) -> None:
        self.busy_seconds = 0.0
        self._page_locked: set[int | None] = set()
        self._left: dict[int, float] = {}
        self._clock, self._lock = time.monotonic(), threading.Lock()

    def compute(self, seconds: float) -> None:
        me = threading.get_ident()
        with self._lock:
            self._advance()
            self._left[me] = seconds
        while True:
            with self._lock:
                self._advance()
                if me not in self._left:
                    return
                seconds = sum(min(each, self._left[me]) for each in self._left.values())
            time.sleep(seconds)

    def copy(self, array: np.ndarray, library: ctypes.CDLL) -> None:
        """The driver first moves pageable memory to a buffer of its own, with the CPU."""
        end = time.perf_counter() + COPY_SECONDS + (size := array.nbytes) / BYTES_PER_SECOND
        # A small copy's fixed time includes that.
        if size > SMALL_BYTES and (address := array.ctypes.data) not in self._page_locked:
            for start in range(0, size, len(_driver_buffer)):
                ends = map(ctypes.c_void_p, (_driver_buffer.ctypes.data, address + start))
                library.memcpy(*ends, ctypes.c_size_t(min(len(_driver_buffer), size - start)))
        if (left := end - time.perf_counter()) > 4 * COPY_SECONDS:
            library.usleep(int(left * 1e6))
        while time.perf_counter() < end:
            pass

    def cudaHostRegister(self, address: ctypes.c_void_p, *_: object) -> None:
        self._page_locked.add(address.value)

    def cudaHostUnregister(self, address: ctypes.c_void_p) -> None:
        self._page_locked.remove(address.value)

    def _advance(self) -> None:
        now = time.monotonic()
        passed, self._clock = now - self._clock, now
        while self._left and passed > 1e-9:
            step = min(passed / len(self._left), *self._left.values())
            passed -= step * len(self._left)
            self.busy_seconds += step * len(self._left)
            self._left = {run: left - step for run, left in self._left.items() if left > step}


GPU = Gpu()


class Value:
    """An OrtValue. Only its shape and what the host may read back are real."""

    def __init__(self, array: np.ndarray, *, on_device: bool = True) -> None:
        self.array, self.on_device = array, on_device

    @classmethod
    def ortvalue_from_numpy(cls, array: np.ndarray, _: str) -> "Value":
        return cls(array)

    def update_inplace(self, array: np.ndarray) -> None:
        GPU.copy(array, HOLDING_THE_GIL)

    def numpy(self) -> np.ndarray:
        if self.on_device:
            GPU.copy(self.array, HOLDING_THE_GIL)
        return self.array


class Binding:
    def __init__(self, *, copies_at_once: bool) -> None:
        self.inputs: dict[str, np.ndarray] = {}
        self.outputs: dict[str, Value | str] = {}
        self._copies_at_once = copies_at_once

    def bind_cpu_input(self, name: str, array: np.ndarray) -> None:
        self.inputs[name] = array
        if self._copies_at_once:
            GPU.copy(array, HOLDING_THE_GIL)

    def bind_ortvalue_input(self, name: str, value: Value) -> None:
        self.inputs[name] = value.array

    def bind_output(self, name: str, place: Value | str) -> None:
        self.outputs[name] = place

    bind_ortvalue_output = bind_output

    def get_outputs(self) -> list[Value | str]:
        return [*self.outputs.values()]


class Session:
    """An InferenceSession, which tells its graph by the names of the outputs."""

    def __init__(self, graph: object, *_: object, **__: object) -> None:
        parsed = (
            onnx.load_from_string(graph)
            if isinstance(graph, bytes)
            else onnx.load(graph, load_external_data=False)
        )
        self._graph, self._only_copies = parsed.graph, not parsed.graph.node

    def get_inputs(self) -> list[SimpleNamespace]:
        return [SimpleNamespace(name=each.name, shape=[]) for each in self._graph.input]

    def get_outputs(self) -> list[SimpleNamespace]:
        return [SimpleNamespace(name=each.name) for each in self._graph.output]

    def io_binding(self) -> Binding:
        return Binding(copies_at_once=not self._only_copies)

    def run_with_iobinding(self, binding: Binding, _: object = None) -> None:
        if self._only_copies:
            GPU.copy((results := binding.inputs)["x"], FREEING_THE_GIL)
        else:
            seconds, results = imitate(binding.inputs)
            GPU.compute(seconds)
        for name, place in binding.outputs.items():
            if isinstance(place, str):
                binding.outputs[name] = Value(results[name], on_device=place != "cpu")
                if place == "cpu":
                    GPU.copy(results[name], FREEING_THE_GIL)


def imitate(inputs: dict[str, np.ndarray]) -> tuple[float, dict[str, np.ndarray]]:
    """A graph's time, and outputs of the right shapes."""
    if "gains" in inputs:
        items, frames, _ = inputs["gains"].shape
        seconds = VAD_FIXED_SECONDS + frames * (VAD_STEP_SECONDS + items * VAD_FRAME_SECONDS)
        speech = np.ones((items, frames), np.float32)
        return seconds, {"speech": speech, "new_state": inputs["state"].reshape(items, -1)}
    if "table" in inputs:
        items, count = len(inputs["table"]), int(CENTRE_FRAMES * TOKENS_PER_FRAME)
        totals = np.append(np.linspace(0, count, WINDOW_FRAMES + 1), [count, count])
        results = {
            "totals": np.tile(totals, (items, 1, 1)),
            "candidates": np.zeros((items, CENTRE_FRAMES + 1, 8), np.float32),
        }
        return FIXED_SECONDS + items * CHUNK_SECONDS, results
    items, frames, _ = inputs["frames_mask"].shape
    seconds = FIXED_SECONDS + items * frames * FILE_FRAME_SECONDS
    if "samples" in inputs:
        weights = inputs["frames_mask"] * np.float32(TOKENS_PER_FRAME)
        return seconds * ENCODER_SHARE, {"weights": weights, "hidden": np.zeros(1)}
    shape = items, inputs["token_numbers"].shape[1], 4
    candidates = {"ids": np.zeros(shape, np.int64), "scores": np.zeros(shape, np.float32)}
    return seconds * (1 - ENCODER_SHARE), candidates


def install() -> ExitStack:
    """Graphs are still built, from any model's weights, but not verified."""

    def unverified(rebuild: building.Rebuild, precision: object) -> object:
        rebuild._build(precision)
        return rebuild._verdict("simulated", precision)

    stack = ExitStack()
    for patch in (
        mock.patch.object(building.Rebuild, "run", unverified),
        mock.patch.object(session.ort, "InferenceSession", Session),
        mock.patch.object(session.ort, "OrtValue", Value),
        mock.patch.object(session, "_require_cuda"),
        mock.patch("paraserve.engine.engine.choose_device", return_value=H100),
        mock.patch("paraserve.runtime.device.cuda_runtime", return_value=GPU),
        mock.patch("paraserve.engine.engine.share_gpu_arena"),
        mock.patch("paraserve.engine.cuda_graphs.gpu_is_nearly_full", return_value=False),
    ):
        stack.enter_context(patch)
    return stack
