"""An ONNX file that PyTorch exported, and the ways through its graph."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from paraserve.errors import SetupError
from paraserve.messages.arrays import Array
from paraserve.models.rebuild.dequantise import dequantise
from paraserve.runtime.lazy import onnx


class Export:
    def __init__(self, path: Path) -> None:
        try:
            self._model = onnx.load(path)
        except DecodeError:
            self._model = onnx.ModelProto()
        graph = self._model.graph
        if not graph.node:
            raise SetupError(f"{path} is not a whole ONNX file; download it again.")
        self._path = path
        self._quantised = any(node.op_type == "MatMulInteger" for node in graph.node)
        self.metadata = {entry.key: entry.value for entry in self._model.metadata_props}
        self.input_names = [each.name for each in graph.input]
        self.output_names = [each.name for each in graph.output]
        # A product left as it is will be reported as a missing weight, by name.
        with suppress(LookupError, StopIteration):
            dequantise(graph)
        self.nodes = list(graph.node)
        self._tensors = {tensor.name: tensor for tensor in graph.initializer}
        self._producer = {name: node for node in self.nodes for name in node.output}
        self._consumers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        self._constants = set(self._tensors)
        for node in self.nodes:
            for name in node.input:
                self._consumers[name].append(node)
            if node.op_type not in {"Loop", "If"} and self._constants >= {*node.input} - {""}:
                self._constants.update(node.output)

    def runnable(self, *, dequantised: bool) -> Path | bytes:
        """The export as it came, or with its weights in fp32."""
        return self._model.SerializeToString() if dequantised and self._quantised else self._path

    def after(self, node: onnx.NodeProto) -> onnx.NodeProto:
        """The first to read its values. Like `before`, an empty node if there is none."""
        readers = (each for each in self._consumers[node.output[0]] if each.op_type != "Shape")
        return next(readers, onnx.NodeProto())

    def before(self, node: onnx.NodeProto, index: int = 0) -> onnx.NodeProto:
        """The source of its `index`th input that is no constant."""
        names = [name for name in node.input if name not in self._constants][index:]
        return self._producer.get(names[0] if names else "", onnx.NodeProto())

    def downstream(
        self, node: onnx.NodeProto, through: Collection[str]
    ) -> Iterator[onnx.NodeProto]:
        """The nodes that it reaches by way of those kinds alone, nearest first."""
        waiting = deque([node])
        while waiting:
            for each in (n for name in waiting.popleft().output for n in self._consumers[name]):
                yield each
                waiting += [each] * (each.op_type in through)

    def constant_names(self, node: onnx.NodeProto) -> list[str]:
        """Its inputs that do not depend on the graph's."""
        return [name for name in node.input if name in self._constants]

    def constant(self, name: str) -> Array:
        if name in self._tensors:
            return onnx.numpy_helper.to_array(self._tensors[name])
        if (node := self._producer[name]).op_type == "Constant":
            return onnx.numpy_helper.to_array(node.attribute[0].t)
        inputs = {source: self.constant(source) for source in filter(None, node.input)}
        results = onnx.reference.ReferenceEvaluator(node).run(None, inputs)
        return np.asarray(list(results)[list(node.output).index(name)])

    def scalar(self, node: onnx.NodeProto) -> float | None:
        """Its one constant input, if that is one number."""
        values = [*map(self.constant, self.constant_names(node))]
        return float(values[0].item()) if [each.size for each in values] == [1] else None


def attribute(node: onnx.NodeProto, name: str, default: Any) -> Any:
    values = (onnx.helper.get_attribute_value(each) for each in node.attribute if each.name == name)
    return next(values, default)
