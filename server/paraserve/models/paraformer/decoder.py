"""The decoder, which turns all token embeddings into candidates at once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from paraserve.models.rebuild.export import Export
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
    def read(cls, export: Export, scope: str) -> Self:
        return cls(
            export.norm(f"{scope}/norm1"),
            export.linear(f"{scope}/feed_forward/w_1"),
            export.norm(f"{scope}/feed_forward/norm"),
            export.linear(f"{scope}/feed_forward/w_2"),
        )

    def add(self, net: Network, x: Value) -> Value:
        expanded = net.op("Relu", net.normed_linear(x, self.norm, self.expand))
        return net.normed_linear(expanded, self.inner_norm, self.contract)


@dataclass(frozen=True)
class CrossAttention:
    norm: Norm
    query: Linear
    key_value: Linear
    head_width: int
    out: Linear

    @classmethod
    def read(cls, export: Export, scope: str) -> Self:
        return cls(
            export.norm(f"{scope}/norm3"),
            export.linear(f"{scope}/src_attn/linear_q"),
            export.linear(f"{scope}/src_attn/linear_k_v"),
            export.head_width(f"{scope}/src_attn"),
            export.linear(f"{scope}/src_attn/linear_out"),
        )

    def add(self, net: Network, x: Value, hidden: Value, frames: Rows) -> Value:
        query = net.normed_linear(x, self.norm, self.query)
        key, value = net.split(net.linear(hidden, self.key_value), 2)
        heads = len(self.norm.scale) // self.head_width
        context = net.attention(query, key, value, frames, heads, self.head_width**-0.5)
        return net.linear(context, self.out)


@dataclass(frozen=True)
class DecoderLayer:
    feed_forward: FeedForward
    fsmn_norm: Norm
    fsmn: Fsmn
    attention: CrossAttention | None

    @classmethod
    def read(cls, export: Export, scope: str, *, causal: bool) -> Self:
        return cls(
            FeedForward.read(export, scope),
            export.norm(f"{scope}/norm2"),
            Fsmn.read(export, scope, causal=causal),
            CrossAttention.read(export, scope) if export.has(f"{scope}/src_attn") else None,
        )


@dataclass(frozen=True)
class Decoder:
    layers: list[DecoderLayer]
    last_feed_forward: FeedForward
    final_norm: Norm
    output: Linear

    @classmethod
    def read(cls, export: Export, *, causal: bool) -> Self:
        scopes = export.layers("decoder/decoders") + export.layers("decoder/decoders2")
        return cls(
            [DecoderLayer.read(export, scope, causal=causal) for scope in scopes],
            FeedForward.read(export, "decoder/decoders3.0"),
            export.norm("decoder/after_norm"),
            export.linear("decoder/output_layer"),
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
