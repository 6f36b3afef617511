"""Neural layers on [batch, rows, channels] tensors, in each precision and for each device.

No layer lets one item of a batch, or a row of padding, affect another item.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from paraserve.messages.arrays import Floats
from paraserve.runtime.device import Convolution, Device
from paraserve.runtime.graph import END, MICROSOFT, OLD_OPSET, OPSET, Graph, Value
from paraserve.runtime.quantise import quantise
from paraserve.settings import Precision

# Half of fp16's range, which leaves room for rounding.
_FP16_LIMIT = 2.0**15
# A larger one would add to the rounding of rows, and a smaller one to that of weights.
_FOLDED_OFFSET = 0.5


@dataclass(frozen=True)
class Linear:
    weight: Floats
    """[inputs, outputs]"""
    bias: Floats | None

    @classmethod
    def from_convolution(cls, weight: Floats, bias: Floats | None) -> Self:
        """The same product, for an input that has each window's rows side by side."""
        return cls(weight.transpose(2, 1, 0).reshape(-1, len(weight)), bias)

    def bound(self, input_bound: Floats) -> Floats:
        """The largest magnitude of each output, given that of each input."""
        return input_bound @ np.abs(self.weight) + (0 if self.bias is None else np.abs(self.bias))

    def for_smaller_input(self, divisor: float) -> Self:
        """The layer that gives outputs `divisor` times smaller from inputs that much smaller."""
        return type(self)(self.weight, None if self.bias is None else self.bias / divisor)

    def divided_by(self, divisors: Floats | float) -> Self:
        return type(self)(
            self.weight / divisors, None if self.bias is None else self.bias / divisors
        )

    def absorb_outliers(self, input_sizes: Floats) -> tuple[Floats, Self]:
        """Divisors for the input channels, and the layer that makes up for them.

        A row has one int8 scale, so a huge channel would leave no levels for the rest. This
        shares each channel's size evenly between the input and the weights that read it.
        """
        weight_sizes = np.linalg.norm(self.weight, axis=1)
        divisors = np.sqrt(_relative(input_sizes) / _relative(weight_sizes))
        return divisors, type(self)(self.weight * divisors[:, None], self.bias)


@dataclass(frozen=True)
class Norm:
    scale: Floats
    bias: Floats
    epsilon: float

    def bound_after(self, linear: Linear) -> Floats:
        """The largest magnitude of each output of `linear` on this norm's output."""
        # A normalised row has length sqrt(channels), whatever went in.
        spread = np.linalg.norm(self.scale[:, None] * linear.weight, axis=0)
        centre = self.bias @ linear.weight + (0 if linear.bias is None else linear.bias)
        bound: Floats = len(self.scale) ** 0.5 * spread + np.abs(centre)
        return bound

    def divided_by(self, divisor: Floats | float) -> Self:
        return type(self)(self.scale / divisor, self.bias / divisor, self.epsilon)

    def folded_into(self, linear: Linear) -> tuple[Self, Linear]:
        """A norm and a layer with the same outputs, where the layer has no bias to add.

        A normalised row sums to zero. So a constant added to a column of weights meets only
        the offset that the new norm gives every channel, and can stand in for that column's bias.
        """
        width = len(self.scale)
        weight = self.scale[:, None] * linear.weight
        bias = self.bias @ linear.weight + (0 if linear.bias is None else linear.bias)
        weight += bias / (width * _FOLDED_OFFSET) - weight.mean(axis=0)
        ones = np.ones(width, np.float32)
        return type(self)(ones, ones * _FOLDED_OFFSET, self.epsilon), Linear(weight, None)


@dataclass(frozen=True)
class Rows:
    """Which rows of a padded batch are real."""

    mask: Value
    lengths: Value


class Network(Graph):
    def __init__(self, precision: Precision, device: Device) -> None:
        super().__init__(OLD_OPSET if device.is_old else OPSET)
        self.precision = precision
        self.working_type = np.dtype(np.float16 if precision is Precision.FP16 else np.float32)
        self.device = device
        self._quantised: dict[tuple[Value, bool], tuple[Value, Value]] = {}

    def rows_input(self, name: str) -> Rows:
        return Rows(
            self.input(f"{name}_mask", np.bool_, "batch", name, 1),
            self.input(f"{name}_lengths", np.int64, "batch"),
        )

    def norm(self, x: Value, norm: Norm) -> Value:
        scale, bias = norm.scale.astype(x.dtype), norm.bias.astype(x.dtype)
        return self.op("LayerNormalization", x, scale, bias, epsilon=norm.epsilon)

    def add(self, stream: Value, branch: Value) -> Value:
        """Adds to a residual stream in fp32."""
        return self.op("Add", stream, self.widen(branch))

    def widen(self, x: Value) -> Value:
        return self.cast(x, np.float32)

    def linear(self, x: Value, linear: Linear, *, relu_first: bool = False) -> Value:
        if self.precision is Precision.INT8:
            return self._add_bias(self._integer_product(x, linear.weight, relu_first), linear)
        x = self.cast(x, self.working_type)
        return self.float_linear(self.op("Relu", x) if relu_first else x, linear)

    def normed_linear(self, x: Value, norm: Norm, linear: Linear) -> Value:
        if self.precision is Precision.INT8:
            divisors, linear = linear.absorb_outliers(np.hypot(norm.scale, norm.bias))
            norm = norm.divided_by(divisors)
        elif self.precision is Precision.FP16:
            norm, linear = norm.folded_into(linear)
        return self.linear(self.norm(x, norm), linear)

    def feed_forward(self, x: Value, norm: Norm, expand: Linear, contract: Linear) -> Value:
        """Two linear layers with a ReLU between them."""
        if self.precision is Precision.INT8:
            divisors, contract = contract.absorb_outliers(norm.bound_after(expand))
            expand = expand.divided_by(divisors)
        return self.linear(self.normed_linear(x, norm, expand), contract, relu_first=True)

    def float_linear(self, x: Value, linear: Linear) -> Value:
        """A linear layer in the type of `x`, whatever the network's precision."""
        return self._add_bias(self.math("MatMul", x, linear.weight), linear)

    def sparse_product(self, sparse: Value, dense: Value) -> Value:
        """A CPU's fp32 sums depend on how threads divide the product; doubles hide that."""
        exact = sparse.dtype if self.device.bucketed else np.dtype(np.float64)
        product = self.op("MatMul", self.cast(sparse, exact), self.cast(dense, exact))
        return self.cast(product, sparse.dtype)

    def attention(
        self,
        query: Value,
        key: Value,
        value: Value,
        keys: Rows,
        heads: int,
        scale: float,
        bias: Value | None = None,
    ) -> Value:
        """`bias` is added to the scores, and is [batch, heads, queries, keys]."""
        if self.device.is_old:
            operands = query, key, value, None, self.cast(keys.lengths, np.int32), bias
            return self.op(
                f"{MICROSOFT}.MultiHeadAttention", *operands, num_heads=heads, scale=scale
            )
        no_cache = (None, None)
        return self.op(
            "Attention",
            query,
            key,
            value,
            bias,
            *no_cache,
            keys.lengths,
            q_num_heads=heads,
            kv_num_heads=heads,
            scale=scale,
        )

    def pad_rows(self, x: Value, before: int, after: int) -> Value:
        return self.op("Pad", x, [0, before, 0, 0, after, 0]) if before or after else x

    def shifted_rows(self, x: Value, count: int, stride: int = 1) -> list[Value]:
        """The `count` views of `x` that a window of that many rows sees."""
        return [self.slice(x, 1, tap, tap + 1 - count or None, stride) for tap in range(count)]

    def depthwise(
        self, x: Value, kernel: Floats, before: int, after: int, silu_bias: Floats | None = None
    ) -> Value:
        """Filters each channel along the rows with its row of `kernel`, after adding zero rows.

        With `silu_bias`, that bias and a SiLU follow.
        """
        taps = kernel.shape[1]
        kernel = kernel.astype(x.dtype)
        if self.device.convolution is Convolution.CAUSAL:
            bias = None if silu_bias is None else silu_bias.astype(x.dtype)
            filtered, _ = self.ops(
                f"{MICROSOFT}.CausalConvWithState",
                [self.pad_rows(x, 0, after), kernel[:, None], bias],
                [x.dtype] * 2,
                activation="none" if bias is None else "silu",
                channels_last=1,
            )
            return self.slice(filtered, 1, taps - 1 - before)
        if self.device.convolution is Convolution.PLANAR:
            filtered = self.grouped(x, kernel[:, None], before, after)
        else:
            views = self.shifted_rows(self.pad_rows(x, before, after), taps)
            products = (self.op("Mul", *pair) for pair in zip(views, kernel.T, strict=True))
            filtered = self.op("Sum", *products)
        return filtered if silu_bias is None else self.silu(self.math("Add", filtered, silu_bias))

    def silu(self, x: Value) -> Value:
        return self.op("Mul", x, self.op("Sigmoid", x))

    def shifted_planes(self, x: Value, size: int, stride: int) -> list[Value]:
        """The views of [batch, rows, columns, channels] that a square window sees."""
        ends = [tap + 1 - size or END for tap in range(size)]
        return [
            self.op("Slice", x, [row, column], [ends[row], ends[column]], [1, 2], [stride] * 2)
            for row, column in np.ndindex(size, size)
        ]

    def depthwise_planes(self, x: Value, kernel: Floats, stride: int) -> Value:
        """Filters each channel's plane with its square of `kernel`. Only for a CPU's graphs."""
        return self._convolve(x, kernel[:, None], group=len(kernel), strides=[stride, stride])

    def pointwise_planes(self, x: Value, linear: Linear) -> Value:
        """`float_linear`, which a CPU fuses with the convolutions and the ReLU around it."""
        if self.device.convolution is not Convolution.PLANAR:
            return self.float_linear(x, linear)
        return self._convolve(x, linear.weight.T[:, :, None, None], linear.bias)

    def grouped(self, x: Value, weight: Floats, before: int, after: int) -> Value:
        """A convolution along the rows. `weight` is [channels, channels in a group, taps]."""
        planes, groups = self.op("Unsqueeze", x, [1]), len(weight) // weight.shape[1]
        pads = [0, before, 0, after]
        filtered = self._convolve(planes, weight[:, :, None], group=groups, pads=pads)
        return self.op("Squeeze", filtered, [1])

    def _convolve(
        self, planes: Value, weight: Floats, bias: Floats | None = None, **attributes: object
    ) -> Value:
        constants = (each.astype(planes.dtype) for each in (weight, bias) if each is not None)
        planes = self.op("Transpose", planes, perm=[0, 3, 1, 2])
        planes = self.op("Conv", planes, *constants, **attributes)
        return self.op("Transpose", planes, perm=[0, 2, 3, 1])

    def _add_bias(self, x: Value, linear: Linear) -> Value:
        return x if linear.bias is None else self.math("Add", x, linear.bias)

    def _integer_product(self, x: Value, weight: Floats, relu_first: bool) -> Value:
        if (x, relu_first) not in self._quantised:
            self._quantised[x, relu_first] = self._quantise_rows(x, weight.shape[0], relu_first)
        integers, row_scales = self._quantised[x, relu_first]
        weights, column_scales = quantise(weight)
        zero = np.uint8(0 if relu_first else 128)
        operands = (integers, weights, np.float32(1), column_scales, zero)
        (product,) = self.ops(f"{MICROSOFT}.MatMulIntegerToFloat", operands, [np.float32])
        return self.op("Mul", product, row_scales)

    def _quantise_rows(self, x: Value, channels: int, relu: bool) -> tuple[Value, Value]:
        """One scale a row, so that no row's rounding depends on another row."""
        largest = self.op("ReduceMax", x if relu else self.op("Abs", x), [-1])
        scales = self.math("Max", self.math("Div", largest, 255 if relu else 127), 1e-30)
        # With a zero point of 0, saturation is the ReLU.
        zero = None
        if not relu:
            (shape,) = self.ops("Shape", [scales], [np.int64])
            (zero,) = self.ops("Expand", [np.uint8(128), shape], [np.uint8])
        operands = (x, scales, zero)
        (integers,) = self.ops("QuantizeLinear", operands, [np.uint8], axis=-1, block_size=channels)
        return integers, scales


def headroom(bound: float) -> float:
    """The power of two by which values up to `bound` must be divided to fit fp16."""
    return float(2 ** max(0, math.ceil(math.log2(max(bound, 1) / _FP16_LIMIT))))


def _relative(sizes: Floats) -> Floats:
    relative: Floats = sizes / max(float(np.median(sizes)), 1e-20)
    return relative.clip(1e-3, 1e3)
