"""Reads weights and settings in the layout of transformers, with no PyTorch."""

from collections.abc import Callable, Mapping
from typing import Any

import ml_dtypes  # noqa: F401  Teaches numpy bfloat16.
import numpy as np
import safetensors

from paraserve.errors import SetupError
from paraserve.messages.arrays import Floats
from paraserve.models.family import Published
from paraserve.models.store.side_files import read_json
from paraserve.runtime.layers import Linear, Norm


class Checkpoint:
    """Weights are named by their modules, less `prefix`. Each is read when it is asked for."""

    def __init__(self, published: Published, prefix: str = "") -> None:
        self.config = published.config
        self._name, (path,) = published.folder.name, published.folder.weights
        processor = read_json(published.folder.side_files[1])
        self.front_end: dict[str, Any] = processor.get("feature_extractor", processor)
        try:
            file: Any = safetensors.safe_open(path, "numpy")
        except safetensors.SafetensorError as error:
            raise SetupError(f"{path} is not whole ({error}); download it again.") from error
        self._file = file
        self._names = {name.removeprefix(prefix): name for name in self._file.offset_keys()}

    def require(self, settings: Mapping[str, Any], supported: Mapping[str, Any]) -> None:
        """Refuses what our graphs do not build. A setting that is left out has the usual value."""
        for key, value in supported.items():
            if settings.get(key, value) != value:
                raise SetupError(f"{self._name} sets {key} to {settings[key]}; only {value} works.")

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def __getitem__(self, name: str) -> Floats:
        return np.asarray(self._file.get_tensor(self._names[name]), np.float32)

    def linear(self, *names: str) -> Linear:
        """Also reads 1x1 convolutions. Several names give one layer, with outputs side by side."""
        weight = np.concatenate([self[f"{name}.weight"] for name in names])
        biases = [self[f"{name}.bias"] for name in names if f"{name}.bias" in self]
        return Linear(weight.reshape(len(weight), -1).T, np.concatenate(biases) if biases else None)

    def norm(self, name: str) -> Norm:
        epsilon = self.config.get("layer_norm_eps", 1e-5)
        return Norm(self[f"{name}.weight"], self[f"{name}.bias"], epsilon)


def saved_as(architecture: str) -> Callable[[Published], bool]:
    return lambda published: published.architecture == architecture
