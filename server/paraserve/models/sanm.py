"""The SAN-M encoder: self-attention with a memory filter (FSMN) beside it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from paraserve.messages.arrays import Floats
from paraserve.models.rebuild.weights import MismatchError, Weights
from paraserve.runtime.graph import Value
from paraserve.runtime.layers import Linear, Network, Norm, Rows
from paraserve.runtime.residual import Residual, open_residual


@dataclass(frozen=True)
class Fsmn:
    """A depthwise filter over nearby frames. The kernel includes the filter's skip connection."""

    kernel: Floats
    """[channels, taps]"""
    taps_before: int

    @classmethod
    def read(cls, weights: Weights, name: str, shift: float) -> Self:
        """`shift` moves the filter back from the centre, at most until it is causal."""
        kernel = weights[f"{name}.self_attn.fsmn_block.weight"][:, 0].copy()
        reach = kernel.shape[1] - 1
        taps_before = int(min(reach // 2 + max(0, shift), reach))
        kernel[:, taps_before] += 1
        return cls(kernel, taps_before)

    def add(self, net: Network, x: Value) -> Value:
        """`x` must be zero past each item's length."""
        taps_after = self.kernel.shape[1] - 1 - self.taps_before
        return net.depthwise(x, self.kernel, self.taps_before, taps_after)


@dataclass(frozen=True)
class EncoderLayer:
    attention_norm: Norm
    query_key_value: Linear
    heads: int
    attention_out: Linear
    fsmn: Fsmn
    feed_forward_norm: Norm
    expand: Linear
    contract: Linear

    @classmethod
    def read(cls, weights: Weights, name: str) -> Self:
        return cls(
            weights.norm(f"{name}.norm1"),
            weights.linear(f"{name}.self_attn.linear_q_k_v"),
            int(weights.setting("encoder.attention_heads")),
            weights.linear(f"{name}.self_attn.linear_out"),
            Fsmn.read(weights, name, weights.setting("encoder.sanm_shfit")),
            weights.norm(f"{name}.norm2"),
            weights.linear(f"{name}.feed_forward.w_1"),
            weights.linear(f"{name}.feed_forward.w_2"),
        )

    @property
    def width(self) -> int:
        return int(self.attention_out.weight.shape[1])

    def add(self, net: Network, residual: Residual, frames: Rows) -> None:
        gain = residual.make_room(self._attention_bound)
        query, key, value = residual.project(self.attention_norm, self.query_key_value, 3, gain)
        if len(self.attention_norm.scale) != self.width:
            residual.discard()
        value = net.keep(value, frames.mask)
        scale = gain**2 * (self.width // self.heads) ** -0.5
        context = net.attention(query, key, value, frames, self.heads, scale)
        residual.add(context, self.attention_out, gain, beside=self.fsmn.add(net, value))
        residual.add_feed_forward(self.feed_forward_norm, self.expand, self.contract)

    def _attention_bound(self) -> float:
        projected = self.attention_norm.bound_after(self.query_key_value)
        value = projected[-self.width :]
        branch = self.attention_out.bound(value) + value * np.abs(self.fsmn.kernel).sum(axis=1)
        return float(max(projected.max(), branch.max()))


@dataclass(frozen=True)
class Encoder:
    layers: list[EncoderLayer]
    final_norm: Norm

    @classmethod
    def read(
        cls,
        weights: Weights,
        stacks: Sequence[str] = ("encoders0", "encoders"),
        norm: str = "after_norm",
    ) -> Self:
        names = [name for stack in stacks for name in weights.layers(f"encoder.{stack}")]
        if not names:
            raise MismatchError(f"it has no encoder.{stacks[0]}.0.norm1.weight")
        return cls(
            [EncoderLayer.read(weights, each) for each in names], weights.norm(f"encoder.{norm}")
        )

    @property
    def width(self) -> int:
        return self.layers[0].width

    def add(self, net: Network, x: Value, frames: Rows) -> Value:
        """Returns hidden states that are zero past each item's length."""
        residual = open_residual(net, x)
        for layer in self.layers:
            layer.add(net, residual, frames)
        return net.keep(residual.finish(self.final_norm), frames.mask)
