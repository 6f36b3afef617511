"""The heads that weigh each frame: for counting tokens, and on some models for timing them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from paraserve.messages.arrays import Floats
from paraserve.models.rebuild.weights import MismatchError, Weights
from paraserve.runtime.graph import Value
from paraserve.runtime.layers import Linear, Network, Rows


@dataclass(frozen=True)
class Weigher:
    """relu(sigmoid(linear(x)) * smoothing - noise), always in fp32 because its sum is counted."""

    linear: Linear
    smoothing: float
    noise: float

    @classmethod
    def read(cls, weights: Weights, suffix: str = "") -> Self:
        return cls(
            weights.linear(f"predictor.cif_output{suffix}"),
            weights.setting(f"predictor.smooth_factor{suffix}"),
            weights.setting(f"predictor.noise_threshold{suffix}"),
        )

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
    def read(cls, weights: Weights) -> Self:
        outputs, inputs, taps = (weight := weights["predictor.cif_conv1d.weight"]).shape
        if inputs != outputs:
            raise MismatchError("predictor.cif_conv1d is not a full convolution")
        context = Linear.from_convolution(weight, weights["predictor.cif_conv1d.bias"])
        return cls(context, taps, int(weights.setting("predictor.l_order")), Weigher.read(weights))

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
    def read(cls, weights: Weights) -> Self:
        weight, bias = (weights[f"predictor.upsample_cnn.{part}"] for part in ("weight", "bias"))
        inputs, _, steps = weight.shape
        upsample = Linear(weight.transpose(0, 2, 1).reshape(inputs, -1), np.tile(bias, steps))
        lstm = weights.lstm("predictor.blstm", "_l0", "_l0_reverse")
        return cls(upsample, steps, lstm, Weigher.read(weights, "2"))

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
