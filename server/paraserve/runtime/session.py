"""Runs one graph on one device."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import onnxruntime as ort

from paraserve.errors import InferenceError, SetupError
from paraserve.messages.arrays import Array
from paraserve.runtime.arenas import share_cpu_arena
from paraserve.runtime.device import CPU_PROVIDER, CUDA_PROVIDER, Device
from paraserve.runtime.graph import Graph

# Its warnings describe graphs that the user never wrote.
ort.set_default_logger_severity(3)

# A smaller copy holds the GIL for less time than a run of its own would.
_LARGE_BYTES = 8 << 20
_CUDA_OPTIONS = {
    # TF32 keeps ten bits, too few for a spectrum, and would make fp32 differ from the CPU's.
    "use_tf32": "0",
    # Flash and memory-efficient attention only: cuDNN's plans again for each new shape.
    "sdpa_kernel": "3",
}


class Resident:
    """A tensor that stays on the device."""

    def __init__(self, value: Any) -> None:
        self.value = value

    @classmethod
    def holding(cls, array: Array, device: Device) -> "Resident":
        """On the CPU this is the array's own memory."""
        try:
            return cls(ort.OrtValue.ortvalue_from_numpy(array, device.kind))
        except RuntimeError as error:
            raise SetupError(
                f"The device has no room for {array.nbytes >> 20} MB: {error}"
            ) from error


Feeds = Mapping[str, Array | Resident]
Outputs = tuple[dict[str, Array], dict[str, Resident]]


class GraphRunner(Protocol):
    def run(
        self, feeds: Feeds, keep: tuple[str, ...] = (), into: Mapping[str, Resident] | None = None
    ) -> Outputs:
        """Returns the outputs on the host, and apart from them those named in `keep`.

        An output named in `into` is written to that tensor. Feeds that the graph does not take are
        ignored, so graphs that work on one batch can share them.
        """


class Session:
    """A GraphRunner that is safe to use from several threads at once."""

    def __init__(self, graph: Path | bytes, device: Device, threads: int = 1) -> None:
        """With one thread, each run computes on the thread that calls it."""
        self._session = open_session(graph, device, threads=threads)
        self.device = device
        self.input_names: list[str] = [each.name for each in self._session.get_inputs()]
        self.input_shapes: list[list[Any]] = [each.shape for each in self._session.get_inputs()]
        self.output_names: list[str] = [each.name for each in self._session.get_outputs()]

    def run(
        self, feeds: Feeds, keep: tuple[str, ...] = (), into: Mapping[str, Resident] | None = None
    ) -> Outputs:
        given = {name: feeds[name] for name in self.input_names}
        for name, feed in given.items() if self.device.is_cuda else ():
            if isinstance(feed, np.ndarray) and feed.nbytes >= _LARGE_BYTES:
                given[name] = upload(feed, self.device)
        return self._run(given, keep, into or {})

    def _run(self, feeds: Feeds, keep: tuple[str, ...], into: Mapping[str, Resident]) -> Outputs:
        try:
            # A binding remembers its outputs' shapes and memory, so none is ever used twice.
            binding = self._session.io_binding()
            for name, feed in feeds.items():
                if isinstance(feed, Resident):
                    binding.bind_ortvalue_input(name, feed.value)
                else:
                    binding.bind_cpu_input(name, feed)
            for name in self.output_names:
                if name in into:
                    binding.bind_ortvalue_output(name, into[name].value)
                else:
                    binding.bind_output(name, self.device.kind if name in keep else "cpu")
            self._session.run_with_iobinding(binding)
        except Exception as error:  # Its exception classes share no base.
            raise InferenceError(f"the model failed to run: {error}") from error
        outputs = dict(zip(self.output_names, binding.get_outputs(), strict=True))
        on_host = outputs.keys() - {*keep, *into}
        return (
            {name: outputs[name].numpy() for name in on_host},
            {name: Resident(outputs[name]) for name in keep},
        )

    def run_in_order(self, *inputs: Array) -> list[Array]:
        """Binds by position, for published graphs, whose tensors' names vary."""
        outputs, _ = self.run(dict(zip(self.input_names, inputs, strict=True)))
        return [outputs[name] for name in self.output_names]


def upload(array: Array, device: Device) -> Resident:
    """Copies into the GPU's shared arena. Unlike binding an array, this gives up the GIL."""
    if not device.is_cuda:
        return Resident.holding(array, device)
    _, kept = _passage(device, array.dtype, array.ndim)._run({"x": array}, ("x",), {})
    return kept["x"]


@cache
def _passage(device: Device, dtype: np.dtype[np.generic], axes: int) -> Session:
    """A graph with no nodes: its input stays on the host until the run copies it to its output."""
    graph = Graph()
    graph.output("x", graph.input("x", dtype, *(f"axis_{axis}" for axis in range(axes))))
    return Session(graph.serialise(), device)


def open_session(
    graph: Path | bytes, device: Device, *, threads: int = 1, capture: bool = False
) -> Any:
    options = _options(threads)
    provider: object = CPU_PROVIDER
    if device.is_cuda:
        provider = CUDA_PROVIDER, _CUDA_OPTIONS | {"enable_cuda_graph": str(int(capture))}
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    else:
        share_cpu_arena()
        # A weight in the arena would keep the memory around it from being given back.
        options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
    # A captured graph keeps using its scratch memory, so it cannot borrow from a shared arena.
    options.add_session_config_entry("session.use_env_allocators", str(int(not capture)))
    try:
        session = ort.InferenceSession(graph, options, [provider], enable_fallback=False)
    except Exception as error:
        raise SetupError(f"ONNX Runtime cannot load the graph: {error}") from error
    if device.is_cuda:
        _require_cuda(session)
    return session


def prepack(graph: Path) -> None:
    """Rewrites a CPU graph with its weights as the kernels want them.

    Sessions then map the file instead of each packing a copy, so they share one set of weights.
    """
    packed, weights = graph.with_name(f"{graph.name}.new"), f"{graph.name}.packed"
    options = _options(1)
    options.optimized_model_filepath = str(packed)
    options.add_session_config_entry(
        "session.optimized_model_external_initializers_file_name", weights
    )
    options.add_session_config_entry("session.save_external_prepacked_constant_initializers", "1")
    try:
        ort.InferenceSession(graph, options, [CPU_PROVIDER])
    except Exception as error:
        # A full disk ends here too, and must not be remembered as a verdict on the model.
        raise OSError(f"ONNX Runtime cannot prepare the graph: {error}") from error
    packed.replace(graph)
    graph.with_name(f"{graph.name}.weights").unlink(missing_ok=True)


def _options(threads: int) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # Failures arrive as exceptions.
    # Patterns are kept for every shape ever seen, and replayed when a shape comes back.
    options.enable_mem_pattern = False
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def _require_cuda(session: Any) -> None:
    if session.get_providers()[0] != CUDA_PROVIDER:
        raise SetupError(
            "ONNX Runtime could not load its CUDA provider; install Paraserve with its cuda extra"
            " to get NVIDIA's libraries."
        )
    stranded = {
        node.op_type
        for part in session.get_provider_graph_assignment_info()
        if part.ep_name != CUDA_PROVIDER
        for node in part.get_nodes()
    }
    if stranded:
        raise SetupError(
            f"This onnxruntime-gpu has no CUDA kernel for {', '.join(sorted(stranded))}; upgrade"
            " it, or use --device cpu."
        )
