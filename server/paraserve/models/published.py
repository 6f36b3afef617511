"""What a model's folder holds, whichever layout it is in."""

from functools import cached_property
from typing import Any

from paraserve.models.features import FrontEnd
from paraserve.models.rebuild.export import Export
from paraserve.models.rebuild.export_weights import read_exports
from paraserve.models.rebuild.funasr_config import read_checkpoint
from paraserve.models.rebuild.weights import Weights
from paraserve.models.store.folder import (
    ONE_GRAPH,
    SILERO,
    TRANSFORMERS,
    TWO_GRAPHS,
    Layout,
    ModelFolder,
)
from paraserve.models.store.side_files import read_front_end, read_json


class Published:
    """A folder's files, each parsed at most once."""

    def __init__(self, folder: ModelFolder) -> None:
        self.folder = folder
        self.is_export = folder.layout in (ONE_GRAPH, TWO_GRAPHS)

    @cached_property
    def exports(self) -> list[Export]:
        """Empty unless it is published as ONNX."""
        return [*map(Export, self.folder.weights)] if self.is_export else []

    @cached_property
    def config(self) -> dict[str, Any]:
        if self.folder.layout is TRANSFORMERS:
            return read_json(self.folder.path / "config.json")
        return self.folder.config.settings

    @cached_property
    def architecture(self) -> str:
        """The name of its class. An export has only its inputs and outputs to tell that by."""
        if self.is_export:
            return _class_of(self.exports[0], self.folder.layout)
        if self.folder.layout is SILERO:
            return "Silero"
        name = (self.config.get("architectures") or [self.config.get("model")])[0]
        return str(name or "an unnamed architecture")

    @cached_property
    def weights(self) -> Weights:
        """Of a FunASR model."""
        if self.is_export:
            embedder = (path for path in self.folder.side_files if path.suffix == ".onnx")
            return read_exports([*self.exports, *map(Export, embedder)])
        return read_checkpoint(self.folder.weights[0], self.config)

    @cached_property
    def front_end(self) -> FrontEnd:
        """Of a FunASR model."""
        metadata = self.exports[0].metadata if self.is_export else {}
        return read_front_end(self.folder.config, metadata)


def _class_of(export: Export, layout: Layout) -> str:
    inputs, outputs = export.input_names, export.output_names
    if layout is TWO_GRAPHS:
        known = {(2, 3): "ParaformerStreaming"}
    elif "language" in inputs:
        return "SenseVoiceSmall"
    elif "text_lengths" in inputs:
        known = {(2, 1): "CTTransformer", (4, 1): "CTTransformerStreaming"}
    elif "bias_embed" in inputs:
        known = {(3, 2): "ContextualParaformer", (3, 4): "SeacoParaformer"}
    else:
        known = {(2, 2): "Paraformer", (2, 4): "BiCifParaformer"}
    unknown = f"a graph that takes {', '.join(inputs)} and gives {', '.join(outputs)}"
    return known.get((len(inputs), len(outputs)), unknown)
