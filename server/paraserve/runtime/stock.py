"""Runs anyone's graph as ONNX Runtime would by default, which is how its faults show."""

from collections.abc import Mapping
from pathlib import Path

import onnxruntime as ort

from paraserve.errors import InferenceError, SetupError
from paraserve.messages.arrays import Array
from paraserve.runtime.device import CPU_PROVIDER, CUDA_PROVIDER, Device


class StockSession:
    def __init__(self, graph: bytes, folder: Path, device: Device, *, optimised: bool) -> None:
        """Weights kept outside the graph are looked for in `folder`."""
        options = ort.SessionOptions()
        options.log_severity_level = 4  # Failures arrive as exceptions.
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(folder)
        )
        if not optimised:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        provider = CUDA_PROVIDER if device.is_cuda else CPU_PROVIDER
        try:
            self._session = ort.InferenceSession(graph, options, [provider], enable_fallback=False)
        except Exception as error:  # Its exception classes share no base.
            raise InferenceError(str(error)) from error
        if self._session.get_providers()[0] != provider:
            raise SetupError("ONNX Runtime could not load its CUDA provider.")

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        """Outputs that are not tensors are left out."""
        try:
            values = self._session.run(None, dict(feeds))
        except Exception as error:
            raise InferenceError(str(error)) from error
        names = (each.name for each in self._session.get_outputs())
        return {n: v for n, v in zip(names, values, strict=True) if hasattr(v, "shape")}
