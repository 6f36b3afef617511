"""Chooses the device, and says what suits it."""

import ctypes
import logging
import multiprocessing
import os
import platform
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from enum import StrEnum
from functools import cache

import numpy as np
import onnxruntime as ort

from paraserve.errors import SetupError
from paraserve.runtime.graph import OLD_OPSET, Graph
from paraserve.settings import DeviceChoice, Precision

log = logging.getLogger(__name__)

CPU_PROVIDER, CUDA_PROVIDER = "CPUExecutionProvider", "CUDAExecutionProvider"
RUNTIME_VERSION: str = ort.__version__
_RELEASE = tuple(int(part) for part in RUNTIME_VERSION.split(".")[:2])
RUNTIME_IS_OLD = _RELEASE < (1, 32)
_SPARE_BYTES = 512 << 20
_SPARE_FRACTION = 0.05
_GET_LIBRARIES = "install Paraserve with its cuda extra"
# cuDNN 9.11 dropped these cards.
_GET_OLD_CUDNN = "for a P100 or V100, also install 'nvidia-cudnn-cu12<9.11'"
_GET_OLD_RUNTIME = f"install 'onnxruntime-gpu[cuda,cudnn]==1.26.0'; {_GET_OLD_CUDNN}"


class Convolution(StrEnum):
    """Ways to write a depthwise convolution."""

    PLANAR = "planar"
    """A 2-D Conv, the fastest on a CPU. On CUDA, cuDNN would plan again for each new shape."""
    CAUSAL = "causal"
    """One CUDA kernel, in ONNX Runtime 1.32 and later."""
    SHIFTED = "shifted"
    """A sum of shifted products, which runs anywhere."""


@dataclass(frozen=True)
class Device:
    kind: str
    """`cpu` or `cuda`."""
    name: str
    bucketed: bool
    """Whether items are padded to a bucket, so that their shapes never depend on neighbours."""
    is_old: bool = False
    """Whether it has only the CUDA kernels of ONNX Runtime before 1.32."""
    can_replay: bool = True
    """Whether CUDA graphs are safe. Before ONNX Runtime 1.30, a replayed Concat reads its inputs'
    addresses from a host buffer that other runs overwrite, which no check at start can rule out."""

    @property
    def is_cuda(self) -> bool:
        return self.kind == "cuda"

    @property
    def convolution(self) -> Convolution:
        if not self.bucketed:
            return Convolution.PLANAR
        return Convolution.SHIFTED if self.is_old else Convolution.CAUSAL

    @property
    def identity(self) -> str:
        """All about the device that a model's graphs and their verdict depend on."""
        return f"{self.kind} {self.name} {self.convolution}"

    def fastest(self, requested: Precision) -> Precision:
        if requested is not Precision.AUTO:
            return requested
        return Precision.FP16 if self.is_cuda else Precision.INT8


def cpu() -> Device:
    # The instruction sets decide which kernels run, so a verdict holds only for the same ones.
    features = np.show_config(mode="dicts")["SIMD Extensions"].get("found", [])
    name = " ".join([platform.machine(), *features])
    return Device("cpu", name, bucketed=False)


def choose_device(choice: DeviceChoice, precision: Precision) -> Device:
    if choice.kind == "cpu":
        return cpu()
    try:
        if precision is Precision.INT8:
            raise SetupError("int8 has no CUDA kernels (leave --precision out to get fp16)")
        if choice.gpu is not None:
            _hide_other_gpus(choice.gpu)
        device = _cuda()
        _require_kernels(device)
    except SetupError as missing:
        if choice.kind == "cuda":
            raise SetupError(f"--device cuda cannot be used: {missing}.") from None
        log.info("Using the CPU, because %s.", missing)
        return cpu()
    log.info("Using CUDA, because %s is present and its libraries load.", device.name)
    return device


def expects_cuda(choice: DeviceChoice, precision: Precision) -> bool:
    """What `choose_device` will decide, without its log line or its choice of a GPU."""
    if choice.kind != "auto":
        return choice.kind == "cuda"
    if precision is Precision.INT8:
        return False
    try:
        _cuda()
    except SetupError:
        return False
    # A computation here would hold GPU memory for as long as this process lives.
    trial = multiprocessing.get_context("spawn").Process(target=_try_cuda_and_exit)
    trial.start()
    trial.join()
    return trial.exitcode == 0


def gpu_is_lost() -> bool:
    """After some errors CUDA fails every call, and only a new process can use the GPU again."""
    return bool(cuda_runtime().cudaDeviceSynchronize())


def gpu_bytes_used() -> int:
    """By all processes on this one's GPU."""
    free, total = gpu_bytes_free_and_total()
    return total - free


def gpu_is_nearly_full() -> bool:
    """Whether CUDA's libraries, which allocate as they run, may find too little."""
    free, total = gpu_bytes_free_and_total()
    return free < min(_SPARE_BYTES, total * _SPARE_FRACTION)


def gpu_bytes_free_and_total() -> tuple[int, int]:
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    cuda_runtime().cudaMemGetInfo(ctypes.byref(free), ctypes.byref(total))
    return free.value, total.value


@cache
def cuda_runtime() -> ctypes.CDLL:
    major, windows = ort.cuda_version.split(".")[0], platform.system() == "Windows"
    return ctypes.CDLL(f"cudart64_{major}.dll" if windows else f"libcudart.so.{major}")


def _hide_other_gpus(index: int) -> None:
    """A process uses one GPU, so the rest of the code knows only device 0."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    visible = [str(each) for each in range(index + 1)] if listed is None else listed.split(",")
    os.environ["CUDA_VISIBLE_DEVICES"] = "".join(visible[index : index + 1])


def _cuda() -> Device:
    if CUDA_PROVIDER not in ort.get_available_providers():
        raise SetupError(
            "this onnxruntime has no CUDA provider (uninstall onnxruntime, then install"
            " onnxruntime-gpu)"
        )
    major = int(ort.cuda_version.split(".")[0])
    name = _gpu_name(major)
    with redirect_stdout(sys.stderr):  # It prints its failures, where transcripts go.
        ort.preload_dlls()
    if platform.system() == "Linux":
        libraries = [f"lib{library}.so.{major}" for library in ("cudart", "cublasLt", "cublas")]
        for library in (*libraries, "libcurand.so.10", "libcudnn.so.9"):
            _load(library, _GET_LIBRARIES)
    return Device(
        "cuda", name, bucketed=True, is_old=RUNTIME_IS_OLD, can_replay=_RELEASE >= (1, 30)
    )


def _try_cuda_and_exit() -> None:
    try:
        _require_kernels(_cuda())
    except SetupError:
        sys.exit(1)


def _require_kernels(device: Device) -> None:
    """ONNX Runtime and cuDNN each hold code for some generations of GPU only, and load on any."""
    graph = Graph(OLD_OPSET)
    x, weights = graph.input("x", np.float32, 1, 1, 8), np.zeros((1, 32, 8), np.float32)
    # Add runs ONNX Runtime's own code. LSTM, which Silero needs, runs cuDNN's.
    graph.output("y", graph.op("LSTM", graph.op("Add", x, x), weights, weights, hidden_size=8))
    options = ort.SessionOptions()
    options.log_severity_level = 4  # Failures arrive as exceptions.
    try:
        session = ort.InferenceSession(
            graph.serialise(), options, [CUDA_PROVIDER], enable_fallback=False
        )
        session.run(None, {"x": np.zeros((1, 1, 8), np.float32)})
    except Exception as error:  # Its exception classes share no base.
        raise SetupError(_explain_failure(device, str(error))) from error
    # If the provider does not load, the session runs on the CPU without raising.
    if session.get_providers()[0] != CUDA_PROVIDER:
        raise SetupError(f"ONNX Runtime cannot load its CUDA provider ({_GET_LIBRARIES})")


def _explain_failure(device: Device, error: str) -> str:
    if "no kernel image" in error:
        return (
            f"onnxruntime-gpu {RUNTIME_VERSION} has no code for {device.name} (for a P100, V100 or"
            f" B200, {_GET_OLD_RUNTIME})"
        )
    if "cudnn" in error.lower():
        return f"cuDNN fails on {device.name} ({_GET_LIBRARIES}; {_GET_OLD_CUDNN}): {error}"
    return f"{device.name} fails its first computation ({error})"


def _gpu_name(cuda_major: int) -> str:
    library = "nvcuda.dll" if platform.system() == "Windows" else "libcuda.so.1"
    driver = _load(library, "install the NVIDIA driver, or start the container with --gpus all")
    device, version, name = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(256)
    if status := driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(device), 0):
        raise SetupError(
            f"the NVIDIA driver finds no such GPU (CUDA error {status}; check nvidia-smi and"
            " CUDA_VISIBLE_DEVICES)"
        )
    driver.cuDriverGetVersion(ctypes.byref(version))
    if version.value // 1000 < cuda_major:
        raise SetupError(
            f"the driver supports CUDA {version.value // 1000} and this onnxruntime-gpu needs"
            f" {cuda_major} (update the driver, or {_GET_OLD_RUNTIME})"
        )
    driver.cuDeviceGetName(name, len(name), device)
    return name.value.decode()


def _load(library: str, remedy: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(library)
    except OSError:
        raise SetupError(f"{library} is missing ({remedy})") from None
