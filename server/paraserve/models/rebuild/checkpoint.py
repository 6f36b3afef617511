"""Weights and settings in the layout of transformers."""

from collections.abc import Mapping
from typing import Any

from paraserve.errors import SetupError
from paraserve.models.published import Published
from paraserve.models.rebuild.weights import Weights, read_safetensors
from paraserve.models.store.side_files import read_json


class Checkpoint(Weights):
    def __init__(self, published: Published, prefix: str = "") -> None:
        self.config = published.config
        self._name, (path,) = published.folder.name, published.folder.weights
        processor = read_json(published.folder.side_files[1])
        self.front_end: dict[str, Any] = processor.get("feature_extractor", processor)
        epsilon = self.config.get("layer_norm_eps", 1e-5)
        super().__init__(read_safetensors(path, prefix), {"epsilon": epsilon})

    def require(self, settings: Mapping[str, Any], supported: Mapping[str, Any]) -> None:
        """Refuses what our graphs do not build. A setting that is left out has the usual value."""
        for key, value in supported.items():
            if settings.get(key, value) != value:
                raise SetupError(f"{self._name} sets {key} to {settings[key]}; only {value} works.")
