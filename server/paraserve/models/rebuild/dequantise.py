"""Turns a dynamically quantised export back into a float one."""

from __future__ import annotations

import numpy as np

from paraserve.runtime.lazy import onnx


def dequantise(graph: onnx.GraphProto) -> None:
    """Replaces each MatMulInteger, and the nodes that scale its result, with one MatMul."""
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    producer = {name: node for node in graph.node for name in node.output}
    consumer = {name: node for node in graph.node for name in node.input}
    products = [node for node in graph.node if node.op_type == "MatMulInteger"]
    for product in products:
        rescale = consumer[consumer[product.output[0]].output[0]]
        scale_name = next(name for name in producer[rescale.input[1]].input if name in tensors)
        integers, zero, scale = (
            onnx.numpy_helper.to_array(tensors[name])
            for name in (product.input[1], product.input[3], scale_name)
        )
        weight_name = f"{product.name}_weight"
        weight = (integers.astype(np.float32) - zero) * scale
        graph.initializer.append(onnx.numpy_helper.from_array(weight, weight_name))
        inputs = [producer[product.input[0]].input[0], weight_name]
        name = product.name.removesuffix("_quant")
        rescale.CopyFrom(onnx.helper.make_node("MatMul", inputs, list(rescale.output), name))
    if products:
        _prune(graph)


def _prune(graph: onnx.GraphProto) -> None:
    needed = {output.name for output in graph.output}
    for index in reversed(range(len(graph.node))):
        if needed.isdisjoint(graph.node[index].output):
            del graph.node[index]
        else:
            needed |= _reads(graph.node[index])
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in needed:
            del graph.initializer[index]


def _reads(node: onnx.NodeProto) -> set[str]:
    nested = (inner for attribute in node.attribute for inner in attribute.g.node)
    return set(node.input).union(*map(_reads, nested))
