"""The decoder, which turns all token embeddings into candidates at once."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from paraserve.models.paraformer.contextual import LAST_LAYER, mix_in_no_hotword
from paraserve.models.rebuild.weights import Weights
from paraserve.models.sanm import Fsmn
from paraserve.runtime.graph import Value
from paraserve.runtime.layers import Linear, Network, Norm, Rows


@dataclass(frozen=True)
class FeedForward:
    norm: Norm
    expand: Linear
    inner_norm: Norm
    contract: Linear

    @classmethod
    def read(cls, weights: Weights, name: str) -> Self:
        return cls(
            weights.norm(f"{name}.norm1"),
            weights.linear(f"{name}.feed_forward.w_1"),
            weights.norm(f"{name}.feed_forward.norm"),
            weights.linear(f"{name}.feed_forward.w_2"),
        )

    def add(self, net: Network, x: Value) -> Value:
        expanded = net.op("Relu", net.normed_linear(x, self.norm, self.expand))
        return net.normed_linear(expanded, self.inner_norm, self.contract)


@dataclass(frozen=True)
class CrossAttention:
    norm: Norm
    query: Linear
    key_value: Linear
    heads: int
    out: Linear

    @classmethod
    def read(cls, weights: Weights, name: str) -> Self:
        out = weights.linear(f"{name}.src_attn.linear_out")
        return cls(
            weights.norm(f"{name}.norm3"),
            weights.linear(f"{name}.src_attn.linear_q"),
            weights.linear(f"{name}.src_attn.linear_k_v"),
            int(weights.setting("decoder.attention_heads")),
            mix_in_no_hotword(weights, out) if name == LAST_LAYER else out,
        )

    def add(self, net: Network, x: Value, hidden: Value, frames: Rows) -> Value:
        query = net.normed_linear(x, self.norm, self.query)
        key, value = net.split(net.linear(hidden, self.key_value), 2)
        scale = (len(self.norm.scale) // self.heads) ** -0.5
        context = net.attention(query, key, value, frames, self.heads, scale)
        return net.linear(context, self.out)


@dataclass(frozen=True)
class DecoderLayer:
    feed_forward: FeedForward
    fsmn_norm: Norm
    fsmn: Fsmn
    attention: CrossAttention | None

    @classmethod
    def read(cls, weights: Weights, name: str, *, causal: bool) -> Self:
        attends = f"{name}.norm3.weight" in weights
        shift = weights.setting("decoder.sanm_shfit") if attends else 0
        return cls(
            FeedForward.read(weights, name),
            weights.norm(f"{name}.norm2"),
            Fsmn.read(weights, name, math.inf if causal else shift),
            CrossAttention.read(weights, name) if attends else None,
        )


@dataclass(frozen=True)
class Decoder:
    layers: list[DecoderLayer]
    last_feed_forward: FeedForward
    final_norm: Norm
    output: Linear

    @classmethod
    def read(cls, weights: Weights, *, causal: bool) -> Self:
        contextual = [LAST_LAYER] * (f"{LAST_LAYER}.norm1.weight" in weights)
        names = (
            weights.layers("decoder.decoders") + contextual + weights.layers("decoder.decoders2")
        )
        return cls(
            [DecoderLayer.read(weights, name, causal=causal) for name in names],
            FeedForward.read(weights, "decoder.decoders3.0"),
            weights.norm("decoder.after_norm"),
            weights.linear("decoder.output_layer"),
        )

    def add(
        self,
        net: Network,
        embeddings: Value,
        hidden: Value,
        frames: Rows,
        remember: Callable[[Fsmn, Value], Value],
    ) -> Value:
        """Returns the logits. `remember` applies each layer's FSMN filter."""
        x = embeddings
        hidden = net.cast(hidden, net.working_type)
        for layer in self.layers:
            normed = net.norm(layer.feed_forward.add(net, x), layer.fsmn_norm)
            x = net.add(x, remember(layer.fsmn, normed))
            if layer.attention:
                x = net.add(x, layer.attention.add(net, x, hidden, frames))
        return net.normed_linear(self.last_feed_forward.add(net, x), self.final_norm, self.output)
