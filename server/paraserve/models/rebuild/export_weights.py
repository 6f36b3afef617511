"""Turns FunASR's ONNX exports back into what its checkpoints hold: named weights, and settings."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from paraserve.messages.arrays import Array
from paraserve.models.rebuild.export import Export, attribute
from paraserve.models.rebuild.modules import find_modules
from paraserve.models.rebuild.weights import ONNX_GATES, Weights
from paraserve.runtime.lazy import onnx

# By part, the projection that gives its first layer's queries, and how many others it gives too.
_QUERIES = {
    "encoder": ("encoder.encoders0.0.self_attn.linear_q_k_v", 3),
    "decoder": ("decoder.decoders.0.src_attn.linear_q", 1),
}
_FILTERS = {
    "encoder": "encoder.encoders0.0.self_attn.fsmn_block",
    "decoder": "decoder.decoders.0.self_attn.fsmn_block",
}


def read_exports(exports: Sequence[Export]) -> Weights:
    tensors: dict[str, Callable[[], Array]] = {}
    settings: dict[str, float] = {}
    for export in exports:
        modules = find_modules(export)
        for module, node in modules.items():
            tensors |= {f"{module}.{name}": read for name, read in _tensors(export, node)}
        found = (*_layer_settings(export, modules), *_predictor_settings(export, modules))
        settings |= {name: value for name, value in found if value is not None}
    return Weights(tensors, settings)


def _tensors(export: Export, node: onnx.NodeProto) -> Iterator[tuple[str, Callable[[], Array]]]:
    names = export.constant_names(node)
    if node.op_type == "LSTM":
        yield from _lstm_tensors(*map(export.constant, names[:3]))
        return
    if node.op_type in {"MatMul", "Mul"} and (following := export.after(node)).op_type == "Add":
        names += export.constant_names(following)
    yield from zip(("weight", "bias"), (partial(export.constant, n) for n in names), strict=False)
    if node.op_type == "MatMul":
        yield "weight", lambda: export.constant(names[0]).T


def _lstm_tensors(*constants: Array) -> Iterator[tuple[str, Callable[[], Array]]]:
    parts = *constants[:2], *np.hsplit(constants[2], 2)
    for name, part in zip(("weight_ih", "weight_hh", "bias_ih", "bias_hh"), parts, strict=True):
        for suffix, direction in zip(("_l0", "_l0_reverse"), part, strict=False):
            gates = [np.split(direction, 4)[index] for index in np.argsort(ONNX_GATES)]
            yield name + suffix, partial(np.concatenate, gates)


def _layer_settings(
    export: Export, modules: Mapping[str, onnx.NodeProto]
) -> Iterator[tuple[str, float | None]]:
    for norm in [node for name, node in modules.items() if name.endswith(".norm1")][:1]:
        if norm.op_type == "LayerNormalization":
            yield "epsilon", attribute(norm, "epsilon", 1e-5)
        else:  # It multiplies x / sqrt(variance + epsilon).
            yield "epsilon", export.scalar(export.before(export.before(export.before(norm), 1)))
    for part, (name, projections) in _QUERIES.items():
        if node := modules.get(name):
            width = export.constant(export.constant_names(node)[0]).shape[1] / projections
            yield f"{part}.attention_heads", _count_heads(export, export.after(node), width)
    for part, name in _FILTERS.items():
        if node := modules.get(name):
            taps = export.constant(export.constant_names(node)[0]).shape[2]
            yield f"{part}.sanm_shfit", _zeros_before(export, node) - (taps - 1) // 2


def _predictor_settings(
    export: Export, modules: Mapping[str, onnx.NodeProto]
) -> Iterator[tuple[str, float | None]]:
    if node := modules.get("predictor.cif_conv1d"):
        yield "predictor.l_order", _zeros_before(export, node)
    for suffix in ("", "2"):
        if node := modules.get(f"predictor.cif_output{suffix}"):
            # After its bias and its sigmoid. An optimiser drops a factor of 1, or a term of 0.
            node, constants = export.after(export.after(node)), {"Mul": 1.0, "Sub": 0.0}
            while (node := export.after(node)).op_type in constants:
                if (value := export.scalar(node)) is None:
                    break
                constants[node.op_type] = value
            yield f"predictor.smooth_factor{suffix}", constants["Mul"]
            yield f"predictor.noise_threshold{suffix}", constants["Sub"]
    # The tail's weight goes where the mask differs from the mask moved on by a frame.
    for node in (each for each in export.nodes if each.op_type == "Mul"):
        difference = export.before(node)
        sources = {export.before(difference, index).op_type for index in (0, 1)}
        if difference.op_type == "Sub" and sources == {"Concat"}:
            yield "predictor.tail_threshold", export.scalar(node)


def _count_heads(export: Export, queries: onnx.NodeProto, width: float) -> int | None:
    """From the factor that scales the attention scores."""
    for node in export.downstream(queries, {"Split", "Slice", "Reshape", "Transpose", "MatMul"}):
        if node.op_type in {"Mul", "Div"} and (factor := export.scalar(node)):
            return round(width / factor ** (2 if node.op_type == "Div" else -2))
    return None


def _zeros_before(export: Export, convolution: onnx.NodeProto) -> int:
    zeros = attribute(convolution, "pads", [0])[0]
    if (before := export.before(convolution)).op_type == "Pad":
        zeros += export.constant(before.input[1])[2]
    return int(zeros)
