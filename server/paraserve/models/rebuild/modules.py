"""Tells which PyTorch module each of an export's nodes with weights came from.

Since PyTorch 1.13, a node's name holds its module's. Before that, only most initialisers' do.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import pairwise

from paraserve.models.rebuild.export import Export
from paraserve.runtime.lazy import onnx

_WITH_WEIGHTS = {"MatMul", "Conv", "ConvTranspose", "LayerNormalization", "LSTM", "Gather", "Mul"}
_PARAMETER = re.compile(r"([\w.]+)\.(?:weight|bias)")
# An exporter's wrappers call some modules from outside their parents, or by other names.
_RENAMED = {
    **{
        name: f"predictor.{name}"
        for name in ("cif_conv1d", "cif_output", "cif_output2", "upsample_cnn", "blstm")
    },
    "ctc_lo": "ctc.ctc_lo",
    "embedding": "bias_embed",
}


def find_modules(export: Export) -> dict[str, onnx.NodeProto]:
    """By module, the node that applies its weight."""
    nodes = [n for n in export.nodes if n.op_type in _WITH_WEIGHTS and export.constant_names(n)]
    is_named = any(node.name.startswith("/") for node in nodes)
    modules: dict[str, onnx.NodeProto] = {}
    for node in nodes:
        name = _from_node_name(node.name) if is_named else _from_surroundings(export, node)
        # Only a norm's weight is a factor, and only an embedding's a table.
        wanted = {"Mul": "norm", "Gather": "embed"}.get(node.op_type, "")
        if name and wanted in name.rpartition(".")[2]:
            modules.setdefault(_RENAMED.get(name, name), node)
    return modules


def _from_node_name(name: str) -> str:
    """Drops the levels that vary between exporters: `/a/model/b/b.3/Add` is in `a.b.3`."""
    return ".".join(
        part
        for part, following in pairwise(name.strip("/").split("/"))
        if part != "model" and not following.startswith(f"{part}.")
    )


def _from_surroundings(export: Export, node: onnx.NodeProto) -> str:
    if node.op_type == "LSTM":
        upsampled = any(each.op_type == "ConvTranspose" for each in _upstream(export, node))
        return "blstm" if upsampled else "bias_encoder"
    if node.op_type != "MatMul":
        return _from_inputs(node)
    # A product's weight is transposed on export, and loses its name. Its bias may keep one.
    if (following := export.after(node)).op_type == "Add" and export.constant_names(following):
        if export.after(following).op_type == "Sigmoid":
            source = next(
                n.op_type for n in _upstream(export, node) if n.op_type in {"Conv", "LSTM", ""}
            )
            return "cif_output" if source == "Conv" else "cif_output2"
        return _from_inputs(following)
    parent, is_inner, _ = _from_inputs(export.before(node)).rpartition(".feed_forward.norm")
    return f"{parent}.feed_forward.w_2" if is_inner else ""


def _from_inputs(node: onnx.NodeProto) -> str:
    names = (found[1] for name in node.input if (found := _PARAMETER.fullmatch(name)))
    return ".".join(part for part in next(names, "").split(".") if part != "model")


def _upstream(export: Export, node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """By first inputs, to an empty node."""
    while node.op_type:
        yield (node := export.before(node))
