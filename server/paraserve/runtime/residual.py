"""An encoder's residual stream: each branch reads it through a norm, and is then added to it.

The stream is in fp32. A value with a gain is kept that many times smaller than it truly is.
"""

from collections.abc import Callable

import numpy as np

from paraserve.messages.arrays import Floats
from paraserve.runtime.graph import MICROSOFT, Value
from paraserve.runtime.layers import Linear, Network, Norm, headroom
from paraserve.settings import Precision


class Residual:
    """For int8 and fp32. Their branches cannot overflow, so every gain is 1."""

    def __init__(self, net: Network, x: Value) -> None:
        self._net = net
        self._x = x
        self._replacing = False

    def make_room(self, bound: Callable[[], float]) -> float:
        """Comes before each branch, with the largest magnitude that it can reach.

        Returns the gain that the branch must end with.
        """
        return 1

    def project(self, norm: Norm, linear: Linear, parts: int = 1, gain: float = 1) -> list[Value]:
        """Begins a branch. The layer's outputs come in equal parts, with `gain`."""
        projected = self._net.normed_linear(self._x, norm, linear)
        return self._net.split(projected, parts) if parts > 1 else [projected]

    def discard(self) -> None:
        """Has the branch that is begun replace the stream, as it must if their widths differ."""
        self._replacing = True

    def add(
        self, inner: Value, output: Linear, gain: float = 1, beside: Value | None = None
    ) -> None:
        """Ends a branch. `inner` has `gain`, and `beside` has the gain from `make_room`."""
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
        """The stream after its last norm, with no gain."""
        return self._net.norm(self._x, norm)


class HalfResidual(Residual):
    """For fp16, which trained branches can overflow.

    The stream takes on the largest gain that a branch has needed, so no branch is scaled back. A
    branch and its bias wait for the next norm, since one kernel then does all three.
    """

    def __init__(self, net: Network, x: Value) -> None:
        super().__init__(net, x)
        self._gain = 1.0
        self._next_gain = 1.0
        self._waiting: tuple[Value, Floats | None] | None = None

    def make_room(self, bound: Callable[[], float]) -> float:
        self._next_gain = max(self._gain, headroom(bound()))
        return self._next_gain

    def project(self, norm: Norm, linear: Linear, parts: int = 1, gain: float = 1) -> list[Value]:
        plain, linear = norm.folded_into(linear)
        normed, self._x = self._norm(plain.divided_by(gain), with_sum=True)
        normed = self._net.cast(normed, np.float16)
        if self._next_gain != self._gain:
            self._x = self._net.math("Mul", self._x, self._gain / self._next_gain)
            self._gain = self._next_gain
        # A Split after one product would copy all of its outputs.
        weights = np.split(linear.weight, parts, axis=1)
        return [self._net.math("MatMul", normed, each) for each in weights]

    def add(
        self, inner: Value, output: Linear, gain: float = 1, beside: Value | None = None
    ) -> None:
        branch = self._net.math("MatMul", inner, output.weight * (gain / self._gain))
        if beside:
            branch = self._net.op("Add", branch, beside)
        branch = self._net.widen(branch)
        bias = None if output.bias is None else output.bias / self._gain
        if self._replacing:
            self._x = branch if bias is None else self._net.math("Add", branch, bias)
        else:
            self._waiting = branch, bias
        self._replacing = False

    def add_feed_forward(self, norm: Norm, expand: Linear, contract: Linear) -> None:
        inner_bound = norm.bound_after(expand)
        gain = self.make_room(lambda: max(inner_bound.max(), contract.bound(inner_bound).max()))
        (expanded,) = self.project(norm, expand, gain=gain)
        self.add(self._net.op("Relu", expanded), contract, gain)

    def normalise(self, norm: Norm) -> None:
        self._x = self._norm(norm.divided_by(self._gain), with_sum=False)[0]

    def finish(self, norm: Norm) -> Value:
        return self._norm(norm, with_sum=False)[0]

    def _norm(self, norm: Norm, *, with_sum: bool) -> list[Value]:
        """Adds any waiting branch. Returns the norm of that sum, and `with_sum` the sum too."""
        epsilon = norm.epsilon / self._gain**2
        if not self._waiting:
            return [self._net.norm(self._x, Norm(norm.scale, norm.bias, epsilon)), self._x]
        branch, bias = self._waiting
        self._waiting = None
        vectors = [norm.scale, norm.bias] if bias is None else [norm.scale, norm.bias, bias]
        return self._net.ops(
            f"{MICROSOFT}.SkipLayerNormalization",
            [branch, self._x, *(each.astype(np.float32) for each in vectors)],
            [np.float32, None, None, np.float32] if with_sum else [np.float32],
            epsilon=epsilon,
        )


def open_residual(net: Network, x: Value) -> Residual:
    return HalfResidual(net, x) if net.precision is Precision.FP16 else Residual(net, x)
