"""A model's weights, named and shaped as its PyTorch modules have them, from any kind of file."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from paraserve.errors import SetupError
from paraserve.messages.arrays import Array, Floats
from paraserve.runtime.layers import Linear, Norm
from paraserve.runtime.lazy import register_bfloat16

Tensors = Mapping[str, Callable[[], Array]]
"""Each is read when it is asked for."""

ONNX_GATES = [0, 3, 1, 2]
"""PyTorch has an LSTM's gates in the order input, forget, cell, output, and ONNX in this one."""


class MismatchError(Exception):
    """The model is not built as expected, so it cannot be rebuilt."""


class Weights:
    def __init__(self, tensors: Tensors, settings: Mapping[str, float]) -> None:
        """`settings` is what shapes do not tell, such as the norms' `epsilon`."""
        self._tensors, self._settings = tensors, settings

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def __getitem__(self, name: str) -> Floats:
        if name not in self._tensors:
            raise MismatchError(f"it has no {name}")
        return np.asarray(self._tensors[name](), np.float32)

    def setting(self, name: str) -> float:
        if name not in self._settings:
            raise MismatchError(f"it does not show its {name}")
        return self._settings[name]

    def layers(self, prefix: str) -> list[str]:
        """`prefix.0`, `prefix.1` and so on, for as far as they have a `norm1`."""
        names = (f"{prefix}.{index}" for index in count())
        return list(takewhile(lambda name: f"{name}.norm1.weight" in self, names))

    def linear(self, *names: str) -> Linear:
        """Also reads 1x1 convolutions. Several names give one layer, with outputs side by side."""
        parts = [self[f"{name}.weight"] for name in names]
        weight = np.concatenate(parts) if len(parts) > 1 else parts[0]
        biases = [self[f"{name}.bias"] for name in names if f"{name}.bias" in self]
        return Linear(weight.reshape(len(weight), -1).T, np.concatenate(biases) if biases else None)

    def norm(self, name: str) -> Norm:
        return Norm(self[f"{name}.weight"], self[f"{name}.bias"], self.setting("epsilon"))

    def lstm(self, name: str, *suffixes: str) -> list[Floats]:
        """The three constants of ONNX's LSTM. Each suffix, such as `_l0`, is a direction."""

        def gates(part: str) -> Floats:
            directions = (np.split(self[f"{name}.{part}{each}"], 4) for each in suffixes)
            return np.stack([np.concatenate([each[i] for i in ONNX_GATES]) for each in directions])

        biases = np.hstack([gates("bias_ih"), gates("bias_hh")])
        return [gates("weight_ih"), gates("weight_hh"), biases]


def read_safetensors(path: Path, prefix: str = "") -> Tensors:
    """Names lose `prefix`."""
    register_bfloat16()
    try:
        file: Any = safetensors.safe_open(path, "numpy")
    except safetensors.SafetensorError as error:
        raise SetupError(f"{path} is not whole ({error}); download it again.") from error
    return {n.removeprefix(prefix): partial(file.get_tensor, n) for n in file.offset_keys()}
