"""Runs one graph on one device."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import onnxruntime as ort

from paraserve.arrays import Array
from paraserve.errors import InferenceError, SetupError
from paraserve.runtime.device import CUDA_PROVIDER, Device

# Its warnings describe graphs that the user never wrote.
ort.set_default_logger_severity(3)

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
        return cls(ort.OrtValue.ortvalue_from_numpy(array, device.kind))


Feeds = Mapping[str, Array | Resident]


class Runner(Protocol):
    def run(
        self, feeds: Feeds, keep: tuple[str, ...] = (), into: Mapping[str, Resident] | None = None
    ) -> tuple[dict[str, Array], dict[str, Resident]]: ...


class Session:
    """Safe to run from several threads at once. Each run computes on the thread that calls it."""

    def __init__(self, graph: Path | bytes, device: Device, threads: int = 1) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # Failures arrive as exceptions.
        # Patterns are kept for every shape ever seen, and replayed when a shape comes back.
        options.enable_mem_pattern = False
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        provider = (CUDA_PROVIDER, _CUDA_OPTIONS) if device.is_cuda else "CPUExecutionProvider"
        try:
            self._session = ort.InferenceSession(graph, options, [provider], enable_fallback=False)
        except Exception as error:  # Its exception classes share no base.
            raise SetupError(f"ONNX Runtime cannot load the graph: {error}") from error
        self._device = device
        self.input_names: list[str] = [each.name for each in self._session.get_inputs()]
        self.input_shapes: list[list[Any]] = [each.shape for each in self._session.get_inputs()]
        self.output_names: list[str] = [each.name for each in self._session.get_outputs()]
        if device.is_cuda:
            self._require_cuda()

    def run(
        self, feeds: Feeds, keep: tuple[str, ...] = (), into: Mapping[str, Resident] | None = None
    ) -> tuple[dict[str, Array], dict[str, Resident]]:
        """Returns the outputs on the host, and apart from them those named in `keep`.

        An output named in `into` is written to that tensor. Feeds that the graph does not take are
        ignored, so graphs that work on one batch can share them.
        """
        into = into or {}
        try:
            # A binding remembers its outputs' shapes and memory, so none is ever used twice.
            binding = self._session.io_binding()
            for name in self.input_names:
                feed = feeds[name]
                if isinstance(feed, Resident):
                    binding.bind_ortvalue_input(name, feed.value)
                else:
                    binding.bind_cpu_input(name, feed)
            for name in self.output_names:
                if name in into:
                    binding.bind_ortvalue_output(name, into[name].value)
                else:
                    binding.bind_output(name, self._device.kind if name in keep else "cpu")
            self._session.run_with_iobinding(binding)
        except Exception as error:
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

    def _require_cuda(self) -> None:
        if self._session.get_providers()[0] != CUDA_PROVIDER:
            raise SetupError(
                "ONNX Runtime could not load its CUDA provider; install Paraserve with its cuda"
                " extra to get NVIDIA's libraries."
            )
        stranded = {
            node.op_type
            for part in self._session.get_provider_graph_assignment_info()
            if part.ep_name != CUDA_PROVIDER
            for node in part.get_nodes()
        }
        if stranded:
            raise SetupError(
                f"this onnxruntime-gpu has no CUDA kernel for {', '.join(sorted(stranded))};"
                " upgrade it, or use --device cpu."
            )
