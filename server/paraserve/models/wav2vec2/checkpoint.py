"""Reads a transformers checkpoint of the base architecture."""

import numpy as np
import safetensors.numpy

from paraserve.arrays import Floats
from paraserve.errors import SetupError
from paraserve.models.folder import ModelFolder
from paraserve.models.side_files import read_json
from paraserve.runtime.layers import Linear, Norm

KERNELS, STRIDES = (10, 3, 3, 3, 3, 2, 2), (5, 2, 2, 2, 2, 2, 2)

_ARCHITECTURE = {
    "architectures": ["Wav2Vec2ForCTC"],
    "feat_extract_norm": "group",
    "do_stable_layer_norm": False,
    "conv_bias": False,
    "conv_kernel": list(KERNELS),
    "conv_stride": list(STRIDES),
    "feat_extract_activation": "gelu",
    "hidden_act": "gelu",
    "pad_token_id": 0,
}


class Checkpoint:
    def __init__(self, folder: ModelFolder) -> None:
        self.config = read_json(folder.path / "config.json")
        for key, supported in _ARCHITECTURE.items():
            if self.config.get(key) != supported:
                raise SetupError(
                    f"Only wav2vec2-base CTC models load from safetensors, and {folder.name} sets"
                    f" {key} to {self.config.get(key)}."
                )
        self.normalises = read_json(folder.path / "preprocessor_config.json").get(
            "do_normalize", True
        )
        try:
            tensors = safetensors.numpy.load_file(folder.graphs[0])
        except safetensors.SafetensorError as error:
            raise SetupError(
                f"{folder.graphs[0]} is not whole ({error}); download it again."
            ) from error
        self._tensors = {name.removeprefix("wav2vec2."): each for name, each in tensors.items()}

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def __getitem__(self, name: str) -> Floats:
        return np.asarray(self._tensors[name], np.float32)

    def linear(self, *names: str) -> Linear:
        """Several names give one layer with their outputs side by side."""
        weight = np.concatenate([self[f"{name}.weight"] for name in names]).T
        return Linear(weight, np.concatenate([self[f"{name}.bias"] for name in names]))

    def norm(self, name: str) -> Norm:
        return Norm(self[f"{name}.weight"], self[f"{name}.bias"], self.config["layer_norm_eps"])
