"""Three convolutions of stride 2 over time and mels, which make one frame of eight mel frames.

Planes are [batch, time, mels, channels]. Each is zeroed past its item's length before the next
convolution reads it. A CPU runs them as convolutions. On CUDA, where cuDNN would plan again for
each new shape, they are products.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from paraserve.messages.arrays import Floats
from paraserve.messages.frames import HOP_SAMPLES
from paraserve.messages.jobs import LONGEST_SAMPLES
from paraserve.models.rebuild.checkpoint import Checkpoint
from paraserve.runtime.device import Convolution
from paraserve.runtime.graph import END, Value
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
_ROW_BEFORE = [0, 1, 0, 0, 0, 0, 0, 0]
# The first convolution's output is too large for a cache, and the second mixes no channels.
_CHANNELS_AT_ONCE = 64
# A GPU multiplies fastest when sizes are multiples of this.
_ALIGNMENT = 8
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
    patches = net.cast(net.math("Div", patches, gain), net.working_type)
    mels = checkpoint.config["encoder_config"]["num_mel_bins"] // 2
    kernels = _Kernels(first, second.kernel, second.mix.for_smaller_input(gain), third.kernel, mels)
    add = kernels.convolve if net.device.convolution is Convolution.PLANAR else kernels.multiply
    x = add(net, patches, net.slice(mask, 1, 0, step=4))
    x = net.op("Reshape", net.pointwise_planes(x, third.mix.for_smaller_input(gain)), [0, 0, -1])

    output = checkpoint.linear(f"{_SCOPE}.linear")
    # The checkpoint has each channel's mels together, and `x` has each mel's channels.
    by_mel = output.weight.reshape(channels, -1, output.weight.shape[1]).swapaxes(0, 1)
    output = Linear(by_mel.reshape(output.weight.shape), output.bias).for_smaller_input(gain)
    x = net.widen(net.linear(x, output, relu_first=True))
    return x if gain == 1 else net.math("Mul", x, gain)


def _patches(net: Network, planes: Value, mask: Value) -> Value:
    """The first convolution's windows, with the mask that its output needs.

    For that, its bias is the weight of a further input, which is 1 wherever the plane is real.
    """
    patches = net.op("Concat", *net.shifted_planes(net.op("Pad", planes, _BORDER), 3, 2), axis=3)
    patches = net.op("Pad", patches, [0, 0, 0, 0, 0, 0, 0, 1], np.ones((), np.float32))
    return net.keep(patches, mask)


@dataclass(frozen=True)
class _Kernels:
    """All that lies between the patches and the last pointwise layer."""

    first: Linear
    second: Floats
    mix: Linear
    third: Floats
    mels: int
    """In a plane of patches."""

    def convolve(self, net: Network, patches: Value, mask: Value) -> Value:
        patches, parts = net.op("Pad", patches, _BORDER), []
        for some in self._groups():
            planes = net.pointwise_planes(patches, Linear(self.first.weight[:, some], None))
            parts.append(net.depthwise_planes(net.op("Relu", planes), self.second[some], stride=2))
        x = net.pointwise_planes(net.op("Concat", *parts, axis=3), self.mix)
        x = net.op("Pad", net.keep(net.op("Relu", x), mask), _BORDER)
        return net.depthwise_planes(x, self.third, stride=2)

    def multiply(self, net: Network, patches: Value, mask: Value) -> Value:
        """Between the steps, planes are [channels, places], with one item after another."""
        groups = self._filter_patches(net, patches, mask)
        planes = net.op("Relu", self._mix(net, groups, mask))
        return self._filter_again(net, planes, mask)

    def _filter_patches(self, net: Network, patches: Value, mask: Value) -> list[Value]:
        """The first two convolutions, for each group of channels."""
        mels, inputs = self.mels, len(self.first.weight)
        # Each row of the output gets its own copy of the three rows that it reads.
        pairs = net.op("Reshape", patches, [0, -1, 2 * mels, inputs])
        before = net.op("Pad", _second_rows(net, pairs, mels), _ROW_BEFORE)
        patches = net.keep(net.op("Concat", before, pairs, axis=2), mask)
        spare = -inputs % _ALIGNMENT
        patches = net.op("Pad", net.op("Reshape", patches, [-1, inputs]), [0, 0, 0, spare])
        weights = np.pad(self.first.weight, [(0, spare), (0, 0)]).T.astype(patches.dtype)
        groups = []
        for some in self._groups():
            (planes,) = net.ops("Gemm", [weights[some], patches], [patches.dtype], transB=1)
            rows = net.op("Reshape", net.op("Relu", planes), [0, -1, 3 * mels])
            filtered = net.math("MatMul", rows, _banded(self.second[some], mels))
            groups.append(net.op("Reshape", filtered, [0, -1]))
        return groups

    def _mix(self, net: Network, groups: list[Value], mask: Value) -> Value:
        """As in the patches, the bias is the weight of a channel that is 1 in real places."""
        dtype = groups[0].dtype
        real = net.op("Expand", net.cast(mask, dtype), [1, 1, self.mels // 2, 1])
        real = net.op("Expand", net.op("Reshape", real, [1, -1]), [_ALIGNMENT, 1])
        biases = np.zeros((_ALIGNMENT, len(self.mix.weight)), np.float32)
        biases[0] = self.mix.bias
        weights = np.vstack([self.mix.weight, biases]).T.astype(dtype)
        return net.ops("Gemm", [weights, net.op("Concat", *groups, real, axis=0)], [dtype])[0]

    def _filter_again(self, net: Network, planes: Value, mask: Value) -> Value:
        """The third convolution. Its output is [batch, time, mels, channels] again."""
        mels = self.mels // 2
        pairs = net.op("Reshape", planes, [0, -1, 2 * mels])
        before = net.pad_rows(_second_rows(net, pairs, mels), 1, 0)
        # What lies before an item's first row belongs to its neighbour.
        own = net.op("Pad", net.slice(mask, 1, 1, -1, step=2), _ROW_BEFORE)
        before = net.keep(before, net.op("Reshape", own, [1, -1, 1]))
        rows = net.op("Concat", before, pairs, axis=2)
        filtered = net.op("Reshape", net.math("MatMul", rows, _banded(self.third, mels)), [0, -1])
        # Arithmetic on a shape would run on the CPU, so it is read off a tensor that has it.
        like_output = net.op("Expand", own, [1, 1, mels // 2, len(self.third)])
        (shape,) = net.ops("Shape", [like_output], [np.int64])
        return net.op("Reshape", net.op("Transpose", filtered), shape)

    def _groups(self) -> list[slice]:
        starts = range(0, self.first.weight.shape[1], _CHANNELS_AT_ONCE)
        return [slice(start, start + _CHANNELS_AT_ONCE) for start in starts]


def _second_rows(net: Network, pairs: Value, mels: int) -> Value:
    """Of all pairs of rows but the last."""
    return net.op("Slice", pairs, [0, mels], [-1, END], [1, 2])


def _banded(kernel: Floats, mels: int) -> Floats:
    """For each channel, the matrix that takes three rows of mels to one row of half as many."""
    matrix = np.zeros((len(kernel), 3, mels + 1, mels // 2), np.float32)
    for column in range(mels // 2):
        matrix[:, :, 2 * column : 2 * column + 3, column] = kernel
    return matrix[:, :, 1:].reshape(len(kernel), 3 * mels, mels // 2)
