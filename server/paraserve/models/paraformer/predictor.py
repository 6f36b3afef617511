"""The heads that weigh each frame: for counting tokens, and on some models for timing them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from paraserve.messages.arrays import Floats
from paraserve.models.rebuild.export import Export, MismatchError
from paraserve.runtime.graph import Value
from paraserve.runtime.layers import Linear, Network, Rows


@dataclass(frozen=True)
class Weigher:
    """relu(sigmoid(linear(x)) * smoothing - noise), always in fp32 because its sum is counted."""

    linear: Linear
    smoothing: float
    noise: float

    @classmethod
    def read(cls, export: Export, scope: str) -> Self:
        node = export.after(export.node(scope, "Add"))
        constants = {"Mul": 1.0, "Sub": 0.0}
        while (node := export.after(node)).op_type in constants and export.constants(node):
            constants[node.op_type] = export.constant(node).item()
        return cls(export.linear(scope), constants["Mul"], constants["Sub"])

    @property
    def most(self) -> float:
        return self.smoothing - self.noise

    def add(self, net: Network, x: Value) -> Value:
        weights = net.op("Sigmoid", net.float_linear(net.widen(x), self.linear))
        return net.op("Relu", net.math("Sub", net.math("Mul", weights, self.smoothing), self.noise))


@dataclass(frozen=True)
class Predictor:
    context: Linear
    """The convolution, as a product with neighbouring frames side by side."""
    taps: int
    taps_before: int
    weigher: Weigher

    @classmethod
    def read(cls, export: Export, prefix: str) -> Self:
        weight, bias, taps_before = export.convolution(f"{prefix}cif_conv1d")
        outputs, inputs, taps = weight.shape
        if inputs != outputs:
            raise MismatchError(f"/{prefix}cif_conv1d/Conv is not a full convolution")
        context = Linear.from_convolution(weight, bias)
        return cls(context, taps, taps_before, Weigher.read(export, f"{prefix}cif_output"))

    def add(self, net: Network, hidden: Value, frames: Rows) -> Value:
        padded = net.pad_rows(hidden, self.taps_before, self.taps - 1 - self.taps_before)
        neighbours = net.op("Concat", *net.shifted_rows(padded, self.taps), axis=2)
        context = net.op("Relu", net.linear(neighbours, self.context))
        return net.keep(self.weigher.add(net, context), frames.mask)


@dataclass(frozen=True)
class TimingHead:
    upsample: Linear
    steps_a_frame: int
    lstm: list[Floats]
    weigher: Weigher

    @classmethod
    def read(cls, export: Export) -> Self:
        prefix = "" if export.has("blstm") else "predictor/"
        weight, bias = export.constants(export.node(f"{prefix}upsample_cnn", "ConvTranspose"))
        inputs, _, steps = weight.shape
        upsample = Linear(weight.transpose(0, 2, 1).reshape(inputs, -1), np.tile(bias, steps))
        lstm = export.constants(export.node(f"{prefix}blstm", "LSTM"))[:3]
        return cls(upsample, steps, lstm, Weigher.read(export, f"{prefix}cif_output2"))

    def add(self, net: Network, hidden: Value, step_counts: Value) -> Value:
        """Returns [steps, batch, 1]. The lengths keep the backward pass out of the padding."""
        width, state_width = self.upsample.weight.shape[0], self.lstm[1].shape[2]
        steps = net.op("Reshape", net.widen(net.linear(hidden, self.upsample)), [0, -1, width])
        states = net.op(
            "LSTM",
            net.op("Transpose", steps, perm=[1, 0, 2]),
            *self.lstm,
            step_counts,
            direction="bidirectional",
            hidden_size=state_width,
        )
        states = net.op("Reshape", net.op("Transpose", states, perm=[0, 2, 1, 3]), [0, 0, -1])
        return self.weigher.add(net, states)


def read_tail(export: Export) -> float:
    """The weight that is added after the last frame, to flush a token that is nearly complete."""
    for node in export.nodes("predictor", "Mul"):
        if export.before(node).op_type == "Sub" and export.constants(node):
            return float(export.constant(node).item())
    raise MismatchError("no tail threshold at /predictor")
