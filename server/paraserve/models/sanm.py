"""The SAN-M encoder: self-attention with a memory filter (FSMN) beside it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from paraserve.messages.arrays import Floats
from paraserve.models.rebuild.export import Export, MismatchError
from paraserve.runtime.graph import Value
from paraserve.runtime.layers import Linear, Network, Norm, Rows, headroom
from paraserve.settings import Precision


@dataclass(frozen=True)
class Fsmn:
    """A depthwise filter over nearby frames. The kernel includes the filter's skip connection."""

    kernel: Floats
    """[channels, taps]"""
    taps_before: int

    @classmethod
    def read(cls, export: Export, scope: str, *, causal: bool = False) -> Self:
        weight, _, taps_before = export.convolution(f"{scope}/self_attn/fsmn_block")
        kernel = weight[:, 0].copy()
        if causal:
            taps_before = kernel.shape[1] - 1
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
    head_width: int
    attention_out: Linear
    fsmn: Fsmn
    feed_forward_norm: Norm
    expand: Linear
    contract: Linear

    @classmethod
    def read(cls, export: Export, scope: str) -> Self:
        return cls(
            export.norm(f"{scope}/norm1"),
            export.linear(f"{scope}/self_attn/linear_q_k_v"),
            export.head_width(f"{scope}/self_attn"),
            export.linear(f"{scope}/self_attn/linear_out"),
            Fsmn.read(export, scope),
            export.norm(f"{scope}/norm2"),
            export.linear(f"{scope}/feed_forward/w_1"),
            export.linear(f"{scope}/feed_forward/w_2"),
        )

    @property
    def width(self) -> int:
        return int(self.attention_out.weight.shape[1])

    def add(self, net: Network, x: Value, frames: Rows) -> Value:
        # Trained branches overflow fp16. Each is computed `gain` times smaller, then scaled back.
        half = net.precision is Precision.FP16
        gain = headroom(self._attention_bound()) if half else 1
        norm = self.attention_norm.divided_by(gain)
        projected = net.normed_linear(x, norm, self.query_key_value.for_smaller_input(gain))
        query, key, value = net.split(projected, 3)
        value = net.keep(value, frames.mask)
        heads, scale = self.width // self.head_width, gain**2 * self.head_width**-0.5
        context = net.attention(query, key, value, frames, heads, scale)
        attended = net.linear(context, self.attention_out.for_smaller_input(gain))
        branch = net.op("Add", attended, self.fsmn.add(net, value))
        keeps_width = len(self.attention_norm.scale) == self.width
        x = net.add(x, branch, gain) if keeps_width else net.widen(branch, gain)

        gain = headroom(self._feed_forward_bound()) if half else 1
        expand, contract = (each.for_smaller_input(gain) for each in (self.expand, self.contract))
        branch = net.feed_forward(x, self.feed_forward_norm.divided_by(gain), expand, contract)
        return net.add(x, branch, gain)

    def _attention_bound(self) -> float:
        projected = self.attention_norm.bound_after(self.query_key_value)
        value = projected[-self.width :]
        branch = self.attention_out.bound(value) + value * np.abs(self.fsmn.kernel).sum(axis=1)
        return float(max(projected.max(), branch.max()))

    def _feed_forward_bound(self) -> float:
        expanded = self.feed_forward_norm.bound_after(self.expand)
        return float(max(expanded.max(), self.contract.bound(expanded).max()))


@dataclass(frozen=True)
class Encoder:
    layers: list[EncoderLayer]
    final_norm: Norm

    @classmethod
    def read(
        cls,
        export: Export,
        stacks: Sequence[str] = ("encoders0", "encoders"),
        norm: str = "after_norm",
    ) -> Self:
        scopes = [scope for stack in stacks for scope in export.layers(f"encoder/{stack}")]
        if not scopes:
            raise MismatchError(f"no node at /encoder/{stacks[0]}.0/norm1")
        return cls(
            [EncoderLayer.read(export, each) for each in scopes], export.norm(f"encoder/{norm}")
        )

    @property
    def width(self) -> int:
        return self.layers[0].width

    def add(self, net: Network, x: Value, frames: Rows) -> Value:
        """Returns hidden states that are zero past each item's length."""
        for layer in self.layers:
            x = layer.add(net, x, frames)
        return net.keep(net.norm(x, self.final_norm), frames.mask)
