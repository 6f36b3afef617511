"""Makes up a graph's inputs, at any size of its dynamic dimensions."""

import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from paraserve.errors import SetupError
from paraserve.messages.arrays import Array

Sizes = Mapping[str, int]

_LENGTHS, _MASK = re.compile(r"len(gth)?s?($|[^a-z])", re.I), re.compile("mask", re.I)
_BATCH = re.compile(r"batch.*|[bn]", re.I)


@dataclass(frozen=True)
class _Input:
    name: str
    dtype: np.dtype[np.generic]
    shape: Sequence[int | str]

    @property
    def is_lengths(self) -> bool:
        return len(self.shape) == 1 and bool(_LENGTHS.search(self.name))

    @property
    def is_mask(self) -> bool:
        return bool(_MASK.search(self.name))


class Inputs:
    """Floats are noise, lengths and masks describe the padding, and other integers are 0 or 1."""

    def __init__(self, graph: onnx.GraphProto, values: Mapping[str, float]) -> None:
        weights = {each.name for each in graph.initializer}
        self._inputs = [_describe(each) for each in graph.input if each.name not in weights]
        self._values = values
        if unknown := values.keys() - {each.name for each in self._inputs}:
            names = ", ".join(each.name for each in self._inputs)
            raise SetupError(f"The model has no input {min(unknown)}. It has: {names}.")
        dynamic = (size for each in self._inputs for size in each.shape if isinstance(size, str))
        self.dimensions = list(dict.fromkeys(dynamic))
        self.batch = next((str(each.shape[0]) for each in self._inputs if _has_batch(each)), "")

    @property
    def padded_dimension(self) -> str:
        """The dimension that a lengths or mask input describes, if there is one."""
        described = (self._described_by(each) for each in self._inputs)
        return next((name for name in described if name and self.batch), "")

    def make(self, sizes: Sizes, seed: int = 0) -> dict[str, Array]:
        return {each.name: self._make(each, sizes, seed) for each in self._inputs}

    def together(self, one: Mapping[str, Array], other: Mapping[str, Array]) -> dict[str, Array]:
        """A batch of two, in which the first is padded with zeros to the second's size."""
        batch = dict(other)
        for each in self._inputs:
            if self.batch in each.shape:
                padded = np.zeros_like(other[each.name])
                padded[tuple(map(slice, one[each.name].shape))] = one[each.name]
                axis = each.shape.index(self.batch)
                batch[each.name] = np.concatenate([padded, other[each.name]], axis)
            elif one[each.name].shape == other[each.name].shape:
                batch[each.name] = one[each.name]
        return batch

    def _make(self, spec: _Input, sizes: Sizes, seed: int) -> Array:
        shape = [sizes[size] if isinstance(size, str) else size for size in spec.shape]
        if spec.name in self._values:
            return np.full(shape, self._values[spec.name], spec.dtype)
        if spec.is_mask:
            return np.ones(shape, spec.dtype)
        if spec.is_lengths and (dimension := self._described_by(spec)):
            return np.full(shape, sizes[dimension], spec.dtype)
        rng = np.random.default_rng([seed, zlib.crc32(spec.name.encode())])
        if spec.dtype.kind == "f":
            # Odd seeds are louder, as a neighbour that shifts a shared scale would be.
            return np.asarray(rng.standard_normal(shape) * (1 + seed % 2), spec.dtype)
        return np.asarray(rng.integers(2, size=shape), spec.dtype)

    def _described_by(self, spec: _Input) -> str:
        if not (spec.is_mask or spec.is_lengths):
            return ""
        sources = [spec] if spec.is_mask else self._inputs
        # `speech_lengths` belongs to `speech`.
        sources = sorted(sources, key=lambda each: not spec.name.startswith(each.name))
        sizes = (size for each in sources for size in each.shape)
        return next((size for size in sizes if isinstance(size, str) and size != self.batch), "")


def _describe(value: onnx.ValueInfoProto) -> _Input:
    tensor = value.type.tensor_type
    if not tensor.HasField("shape") or tensor.elem_type == onnx.TensorProto.STRING:
        raise SetupError(f"Input {value.name} is not a numeric tensor of known rank.")
    shape: list[int | str] = [
        size.dim_value
        if size.dim_value > 0
        else size.dim_param or ("batch" if axis == 0 else f"{value.name}.{axis}")
        for axis, size in enumerate(tensor.shape.dim)
    ]
    return _Input(value.name, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type), shape)


def _has_batch(spec: _Input) -> bool:
    first = spec.shape[0] if spec.shape else 0
    return isinstance(first, str) and (bool(_BATCH.fullmatch(first)) or spec.is_lengths)
