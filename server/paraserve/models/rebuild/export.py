"""Finds weights and dimensions in an ONNX file that PyTorch exported, by module name."""

from __future__ import annotations

from collections import defaultdict
from contextlib import suppress
from itertools import count, pairwise, takewhile
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from paraserve.errors import SetupError
from paraserve.messages.arrays import Array, Floats
from paraserve.models.rebuild.dequantise import dequantise
from paraserve.runtime.layers import Linear, Norm
from paraserve.runtime.lazy import onnx


class MismatchError(Exception):
    """The export is not built as expected, so it cannot be rebuilt."""


class Export:
    """A scope is a module's path, such as `encoder/encoders.3/feed_forward/w_1`."""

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
        # A product left as it is makes `linear` report the mismatch by name.
        with suppress(LookupError, StopIteration):
            dequantise(graph)
        self._tensors = {tensor.name: tensor for tensor in graph.initializer}
        self._producer = {name: node for node in graph.node for name in node.output}
        self._consumer = {name: node for node in reversed(graph.node) for name in node.input}
        self._scopes: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in graph.node:
            self._scopes[_scope_of(node.name)].append(node)

    def runnable(self, *, dequantised: bool) -> Path | bytes:
        """The export as it came, or with its weights in fp32."""
        return self._model.SerializeToString() if dequantised and self._quantised else self._path

    def has(self, scope: str) -> bool:
        return scope in self._scopes

    def layers(self, prefix: str) -> list[str]:
        """The scopes `prefix.0`, `prefix.1` and so on, as far as they go."""
        scopes = (f"{prefix}.{index}" for index in count())
        return list(takewhile(lambda scope: self.has(f"{scope}/norm1"), scopes))

    def nodes(self, scope: str, *kinds: str) -> list[onnx.NodeProto]:
        return [node for node in self._scopes.get(scope, []) if node.op_type in kinds]

    def node(self, scope: str, kind: str) -> onnx.NodeProto:
        if nodes := self.nodes(scope, kind):
            return nodes[0]
        raise MismatchError(f"no {kind} node at /{scope}")

    def after(self, node: onnx.NodeProto) -> onnx.NodeProto:
        return self._consumer[node.output[0]]

    def before(self, node: onnx.NodeProto) -> onnx.NodeProto:
        return self._producer.get(node.input[0], onnx.NodeProto())

    def constants(self, node: onnx.NodeProto) -> list[Array]:
        """The inputs of `node` that do not depend on the graph's inputs."""
        values = (self._constant(name) for name in node.input if name)
        return [value for value in values if value is not None]

    def constant(self, node: onnx.NodeProto) -> Array:
        if values := self.constants(node):
            return values[0]
        raise MismatchError(f"node {node.name} has no constant input")

    def linear(self, scope: str) -> Linear:
        weight = self.constant(self.node(scope, "MatMul"))
        biases = [self.constant(node) for node in self.nodes(scope, "Add")]
        return Linear(weight, biases[0] if biases else None)

    def norm(self, scope: str) -> Norm:
        for node in self.nodes(scope, "LayerNormalization"):
            scale, bias = self.constants(node)
            return Norm(scale, bias, attribute(node, "epsilon", 1e-5))
        scaling = self.node(scope, "Mul")
        epsilon = self.constant(self.before(self.node(scope, "Sqrt")))
        return Norm(self.constant(scaling), self.constant(self.after(scaling)), epsilon.item())

    def convolution(self, scope: str) -> tuple[Floats, Floats | None, int]:
        """Returns a 1-D convolution's weight and bias, and the zeros that it adds in front."""
        node = self.node(scope, "Conv")
        weight, *bias = self.constants(node)
        zeros_before = attribute(node, "pads", [0])[0]
        if self.before(node).op_type == "Pad":
            zeros_before += self.constant(self.before(node))[2]
        return weight, bias[0] if bias else None, int(zeros_before)

    def head_width(self, scope: str) -> int:
        """Read from the factor that scales the attention scores."""
        for node in self.nodes(scope, "Mul", "Div"):
            for factor in self.constants(node):
                return round(float(factor.item() ** (2 if node.op_type == "Div" else -2)))
        raise MismatchError(f"no scaling of attention scores at /{scope}")

    def _constant(self, name: str) -> Array | None:
        if name in self._tensors:
            return onnx.numpy_helper.to_array(self._tensors[name])
        node = self._producer.get(name)
        if node is None or node.op_type in {"MatMul", "Conv", "Shape", "Loop", "If"}:
            return None
        if node.op_type == "Constant":
            return onnx.numpy_helper.to_array(node.attribute[0].t)
        inputs = {}
        for source in filter(None, node.input):
            if (value := self._constant(source)) is None:
                return None
            inputs[source] = value
        results = onnx.reference.ReferenceEvaluator(node).run(None, inputs)
        return np.asarray(list(results)[list(node.output).index(name)])


def attribute(node: onnx.NodeProto, name: str, default: Any) -> Any:
    values = (onnx.helper.get_attribute_value(each) for each in node.attribute if each.name == name)
    return next(values, default)


def _scope_of(node_name: str) -> str:
    """Drops the levels that vary between exporters: `/a/model/b/b.3/Add` is in `a/b.3`."""
    parts = node_name.strip("/").split("/")
    return "/".join(
        part
        for part, following in pairwise(parts)
        if part != "model" and not following.startswith(f"{part}.")
    )
