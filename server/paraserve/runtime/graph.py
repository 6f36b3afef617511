"""A small builder of ONNX graphs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from paraserve.messages.arrays import Array
from paraserve.runtime.lazy import onnx

MICROSOFT = "com.microsoft"
OPSET = 24
# ONNX Runtime 1.26, the last for CUDA 12, has no CUDA kernels for later Cast, Reshape, Sin or Cos.
OLD_OPSET = 21
_IR_VERSION = 11
END = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Value:
    """A tensor in a graph."""

    name: str
    dtype: np.dtype[np.generic]


Operand = Value | Array | np.generic | Sequence[int] | None


class Graph:
    def __init__(self, opset: int = OPSET) -> None:
        self._model = onnx.helper.make_model(
            onnx.helper.make_graph([], "paraserve", [], []),
            opset_imports=[
                onnx.helper.make_opsetid("", opset),
                onnx.helper.make_opsetid(MICROSOFT, 1),
            ],
            ir_version=_IR_VERSION,
        )
        self._graph = self._model.graph

    def input(self, name: str, dtype: DTypeLike, *shape: int | str) -> Value:
        value = Value(name, np.dtype(dtype))
        self._graph.input.append(onnx.helper.make_tensor_value_info(name, _onnx_type(dtype), shape))
        return value

    def output(self, name: str, value: Value) -> None:
        """Renames `value` itself: through an Identity node, an in-place update would be a copy."""
        for node in self._graph.node:
            for names in (node.input, node.output):
                if value.name in names:
                    names[:] = [name if each == value.name else each for each in names]
        self._graph.output.append(
            onnx.helper.make_tensor_value_info(name, _onnx_type(value.dtype), None)
        )

    def ops(
        self,
        kind: str,
        operands: Sequence[Operand],
        dtypes: Sequence[DTypeLike | None],
        **attributes: object,
    ) -> list[Value]:
        """Adds a node with one result for each of `dtypes`, where None leaves an output out.

        `kind` may start with a domain.
        """
        domain, _, kind = kind.rpartition(".")
        name = f"{kind}_{len(self._graph.node)}"
        outputs = ["" if each is None else f"{name}:{index}" for index, each in enumerate(dtypes)]
        inputs = [self._name(operand) for operand in operands]
        node = onnx.helper.make_node(kind, inputs, outputs, name, domain=domain)
        node.attribute.extend(onnx.helper.make_attribute(*each) for each in attributes.items())
        self._graph.node.append(node)
        pairs = zip(outputs, dtypes, strict=True)
        return [Value(output, np.dtype(dtype)) for output, dtype in pairs if dtype is not None]

    def op(self, kind: str, first: Value, *rest: Operand, **attributes: object) -> Value:
        """Adds a node whose one result has the type of its first operand."""
        return self.ops(kind, [first, *rest], [first.dtype], **attributes)[0]

    def math(self, kind: str, x: Value, constant: Array | float) -> Value:
        """Applies a binary operator to `x` and a constant."""
        return self.op(kind, x, np.asarray(constant, x.dtype))

    def cast(self, x: Value, dtype: DTypeLike) -> Value:
        if x.dtype == dtype:
            return x
        return self.ops("Cast", [x], [dtype], to=_onnx_type(dtype))[0]

    def slice(
        self, x: Value, axis: int, start: int, end: int | None = None, step: int = 1
    ) -> Value:
        return self.op("Slice", x, [start], [END if end is None else end], [axis], [step])

    def split(self, x: Value, parts: int, axis: int = -1) -> list[Value]:
        return self.ops("Split", [x], [x.dtype] * parts, axis=axis, num_outputs=parts)

    def keep(self, x: Value, mask: Value) -> Value:
        """Zeroes `x` outside `mask`. Unlike a product, this also clears NaN."""
        return self.ops("Where", [mask, x, np.zeros((), x.dtype)], [x.dtype])[0]

    def save(self, path: Path) -> None:
        """Writes the graph, with its weights in a second file that ONNX Runtime can map."""
        onnx.save(self._model, path, save_as_external_data=True, location=f"{path.name}.weights")

    def serialise(self) -> bytes:
        return self._model.SerializeToString()

    def _name(self, operand: Operand) -> str:
        if operand is None:
            return ""
        if isinstance(operand, Value):
            return operand.name
        name = f"constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(operand), name))
        return name


def _onnx_type(dtype: DTypeLike) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
