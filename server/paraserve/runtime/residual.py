"""An encoder's residual stream: each branch reads it through a norm, and is then added to it."""

from collections.abc import Callable, Sequence

import numpy as np

from paraserve.messages.arrays import Floats
from paraserve.runtime.graph import MICROSOFT, Value
from paraserve.runtime.layers import Linear, Network, Norm, headroom
from paraserve.settings import Precision


class Residual:
    """In fp32, which trained networks do not overflow, so every gain is 1.

    A value with a gain is kept that many times smaller than it truly is.
    """

    def __init__(self, net: Network, x: Value) -> None:
        self._net, self._x = net, x
        self._replacing = False

    def gain_for(self, bound: Callable[[], float]) -> float:
        """What a value needs, given the largest magnitude that it can reach."""
        return 1

    def make_room(self, bound: Callable[[], float]) -> float:
        """Comes before each branch, with that branch's bound. Returns the stream's gain."""
        return 1

    def project(self, norm: Norm, linear: Linear, gains: Sequence[float] = (1,)) -> list[Value]:
        """Begins a branch. The outputs come in one equal part for each gain."""
        projected = self._net.normed_linear(self._x, norm, linear)
        return self._net.split(projected, len(gains)) if len(gains) > 1 else [projected]

    def discard(self) -> None:
        """Has the branch that is begun replace the stream, as it must if their widths differ."""
        self._replacing = True

    def add(
        self, inner: Value, output: Linear, gain: float = 1, beside: Value | None = None
    ) -> None:
        """Ends a branch. `inner` has `gain`, and `beside` has the stream's."""
        branch = self._net.linear(inner, output)
        if beside:
            branch = self._net.op("Add", branch, beside)
        self._x = branch if self._replacing else self._net.add(self._x, branch)
        self._replacing = False

    def add_feed_forward(self, norm: Norm, expand: Linear, contract: Linear) -> None:
        """A whole branch: two linear layers with a ReLU between them."""
        self._x = self._net.add(self._x, self._net.feed_forward(self._x, norm, expand, contract))

    def normalise(self, norm: Norm) -> None:
        self._x = self._net.norm(self._x, norm)

    def finish(self, norm: Norm) -> Value:
        """The stream after its last norm, in fp32."""
        return self._net.norm(self._x, norm)


class HalfResidual(Residual):
    """In fp16, with a gain that grows with the sum of its branches' bounds, so it cannot overflow.

    A branch and its bias wait for the next norm, since one kernel then does all three.
    """

    def __init__(self, net: Network, x: Value, gain: float) -> None:
        # Older runtimes compute that kernel's variance in the stream's type, where it overflows.
        self._dtype = np.dtype(np.float32 if net.device.is_old else np.float16)
        super().__init__(net, net.cast(x, self._dtype))
        self._gain = self._next_gain = gain
        self._bound = 0.0
        """Of the branches. `headroom` leaves half of the range for what they are added to."""
        self._waiting: tuple[Value, Floats | None] | None = None

    def gain_for(self, bound: Callable[[], float]) -> float:
        return headroom(bound())

    def make_room(self, bound: Callable[[], float]) -> float:
        self._bound += bound()
        self._next_gain = max(self._gain, headroom(self._bound))
        return self._next_gain

    def project(self, norm: Norm, linear: Linear, gains: Sequence[float] = (1,)) -> list[Value]:
        plain, linear = norm.folded_into(linear)
        normed = self._net.cast(self._norm(plain), np.float16)
        if self._next_gain != self._gain:
            self._x = self._net.math("Mul", self._x, self._gain / self._next_gain)
            self._gain = self._next_gain
        # A product for each part takes less time than one product and a Split.
        weights = np.split(linear.weight, len(gains), axis=1)
        return [self._product(normed, *part) for part in zip(weights, gains, strict=True)]

    def add(
        self, inner: Value, output: Linear, gain: float = 1, beside: Value | None = None
    ) -> None:
        branch = self._product(inner, output.weight, self._gain / gain)
        if beside:
            branch = self._net.op("Add", branch, beside)
        branch = self._net.cast(branch, self._dtype)
        bias = None if output.bias is None else output.bias / self._gain
        if self._replacing:
            self._x = branch if bias is None else self._net.math("Add", branch, bias)
        else:
            self._waiting = branch, bias
        self._replacing = False

    def add_feed_forward(self, norm: Norm, expand: Linear, contract: Linear) -> None:
        inner_bound = norm.bound_after(expand)
        self.make_room(lambda: float(contract.bound(inner_bound).max()))
        gain = headroom(float(inner_bound.max()))
        (expanded,) = self.project(norm, expand, [gain])
        self.add(self._net.op("Relu", expanded), contract, gain)

    def normalise(self, norm: Norm) -> None:
        gain = headroom(self._bound)  # The next branches will likely need about as much.
        self._x = self._norm(norm.divided_by(gain))
        self._gain, self._bound = gain, 0

    def finish(self, norm: Norm) -> Value:
        return self._net.widen(self._norm(norm))

    def _norm(self, norm: Norm) -> Value:
        """Of the stream with any waiting branch, which from then on is part of it."""
        epsilon = norm.epsilon / self._gain**2
        if not self._waiting:
            return self._net.norm(self._x, Norm(norm.scale, norm.bias, epsilon))
        (branch, bias), self._waiting = self._waiting, None
        given = [norm.scale, norm.bias] if bias is None else [norm.scale, norm.bias, bias]
        vectors = [each.astype(self._dtype) for each in given]
        normed, self._x = self._net.ops(
            f"{MICROSOFT}.SkipLayerNormalization",
            [branch, self._x, *vectors],
            [self._dtype, None, None, self._dtype],
            epsilon=epsilon,
        )
        return normed

    def _product(self, x: Value, weight: Floats, divisor: float) -> Value:
        """Divided while it is still in fp32. Divided weights could be too small for fp16."""
        if divisor == 1:
            return self._net.math("MatMul", x, weight)
        kind = f"{MICROSOFT}.FusedMatMul"
        return self._net.op(kind, x, weight.astype(x.dtype), alpha=1 / divisor)


def open_residual(net: Network, x: Value, gain: float = 1) -> Residual:
    """Only in fp16 may `x` have a gain."""
    return HalfResidual(net, x, gain) if net.precision is Precision.FP16 else Residual(net, x)
