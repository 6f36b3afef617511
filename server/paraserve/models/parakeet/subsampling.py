"""Three convolutions of stride 2 over time and mels, which make one frame of eight mel frames.

Planes are [batch, time, mels, channels]. Each is zeroed past its item's length before the next
convolution reads it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from paraserve.messages.arrays import Floats
from paraserve.messages.frames import HOP_SAMPLES
from paraserve.messages.jobs import LONGEST_SAMPLES
from paraserve.models.rebuild.checkpoint import Checkpoint
from paraserve.runtime.graph import Value
from paraserve.runtime.layers import Linear, Network, headroom
from paraserve.settings import Precision

SETTINGS = {
    "subsampling_factor": 8,
    "subsampling_conv_kernel_size": 3,
    "subsampling_conv_stride": 2,
    "subsampler_hidden_act": "relu",
}
_SCOPE = "encoder.subsampling"
# With an even size and a stride of 2, no window reaches the far border.
_BORDER = [0, 1, 1, 0, 0, 0, 0, 0]
# The first convolution's output is too large for a cache, and the second mixes no channels.
_CHANNELS_AT_ONCE = 64
# No normalised value exceeds the root of the number of mel frames.
_LARGEST_FEATURE = (LONGEST_SAMPLES / HOP_SAMPLES) ** 0.5


@dataclass(frozen=True)
class _Separable:
    """A depthwise kernel, and the pointwise layer after it, which takes over its bias."""

    kernel: Floats
    mix: Linear

    @classmethod
    def read(cls, checkpoint: Checkpoint, index: int) -> Self:
        depthwise, pointwise = (f"{_SCOPE}.layers.{each}" for each in (index, index + 1))
        mix = checkpoint.linear(pointwise).weight
        bias = checkpoint[f"{depthwise}.bias"] @ mix + checkpoint[f"{pointwise}.bias"]
        return cls(checkpoint[f"{depthwise}.weight"][:, 0], Linear(mix, bias))

    def bound(self, input_bound: Floats) -> Floats:
        return self.mix.bound(input_bound * np.abs(self.kernel).sum(axis=(1, 2)))


def add_subsampling(net: Network, mel_frames: Value, mask: Value, checkpoint: Checkpoint) -> Value:
    first = checkpoint.linear(f"{_SCOPE}.layers.0")
    first = Linear(np.vstack([first.weight, checkpoint[f"{_SCOPE}.layers.0.bias"]]), None)
    second, third = (_Separable.read(checkpoint, index) for index in (2, 5))
    channels, gain = first.weight.shape[1], 1.0
    if net.precision is Precision.FP16:
        # One word in a long silence overflows fp16, so all of this is computed smaller.
        inner = second.bound(first.bound(np.full(len(first.weight), _LARGEST_FEATURE, np.float32)))
        gain = headroom(float(max(inner.max(), third.bound(inner).max())))

    mask = net.op("Unsqueeze", mask, [3])
    patches = _patches(net, net.op("Unsqueeze", mel_frames, [3]), net.slice(mask, 1, 0, step=2))
    patches, parts = net.cast(net.math("Div", patches, gain), net.working_type), []
    for start in range(0, channels, _CHANNELS_AT_ONCE):
        some = slice(start, start + _CHANNELS_AT_ONCE)
        planes = net.op("Relu", net.pointwise_planes(patches, Linear(first.weight[:, some], None)))
        parts.append(net.depthwise_planes(planes, second.kernel[some], stride=2))
    x = net.pointwise_planes(net.op("Concat", *parts, axis=3), second.mix.for_smaller_input(gain))

    x = net.op("Pad", net.keep(net.op("Relu", x), net.slice(mask, 1, 0, step=4)), _BORDER)
    x = net.depthwise_planes(x, third.kernel, stride=2)
    x = net.op("Reshape", net.pointwise_planes(x, third.mix.for_smaller_input(gain)), [0, 0, -1])

    output = checkpoint.linear(f"{_SCOPE}.linear")
    # The checkpoint has each channel's mels together, and `x` has each mel's channels.
    by_mel = output.weight.reshape(channels, -1, output.weight.shape[1]).swapaxes(0, 1)
    output = Linear(by_mel.reshape(output.weight.shape), output.bias).for_smaller_input(gain)
    return net.widen(net.linear(x, output, relu_first=True), gain)


def _patches(net: Network, planes: Value, mask: Value) -> Value:
    """The first convolution's windows, with the mask and the border that its output needs.

    For that, its bias is the weight of a further input, which is 1 wherever the plane is real.
    """
    patches = net.op("Concat", *net.shifted_planes(net.op("Pad", planes, _BORDER), 3, 2), axis=3)
    patches = net.op("Pad", patches, [0, 0, 0, 0, 0, 0, 0, 1], np.ones((), np.float32))
    return net.op("Pad", net.keep(patches, mask), _BORDER)
