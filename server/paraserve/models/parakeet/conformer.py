"""The conformer's layers, whose attention adds a term for each pair's distance."""

from dataclasses import dataclass

import numpy as np

from paraserve.messages.arrays import Array, Floats
from paraserve.models.rebuild.checkpoint import Checkpoint
from paraserve.runtime import padding
from paraserve.runtime.graph import Value
from paraserve.runtime.layers import Linear, Network, Rows
from paraserve.runtime.residual import Residual, open_residual
from paraserve.settings import Precision

MAX_FRAMES = 384
"""The bucket that holds the longest utterance, and so the reach of the tables of distances."""
_BATCH_NORM_EPSILON = 1e-5


def feeds(lengths: Array, padded_frames: int) -> dict[str, Array]:
    """Each query is scored against every distance, and each key then picks its own.

    Query i finds key j at distance number `padded_frames - i + j`. Number 0 is never picked: it
    makes the count even, as a GPU's fast products need.
    """
    frames = np.arange(padded_frames)
    return padding.describe_rows("frames", lengths, padded_frames) | {
        "distances": MAX_FRAMES - 1 + np.arange(-padded_frames, padded_frames),
        "pairs": frames[:, None] * (2 * padded_frames - 1) + frames + padded_frames,
    }


def add_conformer(net: Network, x: Value, checkpoint: Checkpoint) -> Value:
    settings = checkpoint.config["encoder_config"]
    if settings.get("scale_input", True):
        x = net.math("Mul", x, settings["hidden_size"] ** 0.5)
    builder = _Builder(
        net,
        residual := open_residual(net, x),
        checkpoint,
        settings["num_attention_heads"],
        net.rows_input("frames"),
        net.input("distances", np.int64, "distances"),
        net.input("pairs", np.int64, "frames", "frames") if net.device.bucketed else None,
        _encode_distances(settings["hidden_size"]),
    )
    *scopes, last = (f"encoder.layers.{n}" for n in range(settings["num_hidden_layers"]))
    for scope in scopes:
        builder.add_branches(scope)
        residual.normalise(checkpoint.norm(f"{scope}.norm_out"))
    builder.add_branches(last)
    return residual.finish(checkpoint.norm(f"{last}.norm_out"))


def _encode_distances(width: int) -> Floats:
    """From the furthest key before a query to the furthest after it."""
    angles = np.arange(MAX_FRAMES - 1, -MAX_FRAMES, -1)[:, None] * 1e4 ** -(np.r_[:width:2] / width)
    return np.stack([np.sin(angles), np.cos(angles)], axis=2).reshape(-1, width).astype(np.float32)


def _skew(net: Network, scores: Value) -> Value:
    """What `pairs` picks from [batch, heads, frames, distances], by copying whole rows.

    With the first `frames` scores dropped, and the rest read in rows that are one shorter, each row
    starts one distance earlier than the last. A 0 in a shape keeps the size of that axis.
    """
    by_frames = net.op("Reshape", net.op("Unsqueeze", scores, [2]), [0, 0, -1, 0])
    shorter = net.op("Reshape", net.slice(by_frames, 2, 1), [0, 0, 1, 0, -1])
    return net.split(net.op("Squeeze", shorter, [2]), 2)[0]


@dataclass(frozen=True)
class _Builder:
    net: Network
    residual: Residual
    checkpoint: Checkpoint
    heads: int
    frames: Rows
    distances: Value
    pairs: Value | None
    """Where each key's score is, for a GPU. A CPU gathers single numbers slowly."""
    encoded_distances: Floats

    def add_branches(self, scope: str) -> None:
        self._feed_forward(scope, "feed_forward1")
        self._attention(scope)
        self._convolution(scope)
        self._feed_forward(scope, "feed_forward2")

    def _feed_forward(self, scope: str, name: str) -> None:
        norm = self.checkpoint.norm(f"{scope}.norm_{name}")
        expand, contract = (self.checkpoint.linear(f"{scope}.{name}.linear{n}") for n in (1, 2))
        halved = contract.divided_by(2)
        self.residual.make_room(lambda: halved.bound(norm.bound_after(expand)).max())
        (expanded,) = self.residual.project(norm, expand)
        self.residual.add(self.net.silu(expanded), halved)

    def _attention(self, scope: str) -> None:
        net, checkpoint, heads = self.net, self.checkpoint, self.heads
        norm, scope = checkpoint.norm(f"{scope}.norm_self_att"), f"{scope}.self_attn"
        projections = checkpoint.linear(*(f"{scope}.{part}_proj" for part in "qkv"))
        output, width = checkpoint.linear(f"{scope}.o_proj"), len(norm.scale)
        self.residual.make_room(lambda: output.bound(norm.bound_after(projections)[-width:]).max())

        # Queries have one bias against keys, which the projection adds, and one against distances.
        key_bias, distance_bias = (checkpoint[f"{scope}.bias_{name}"] for name in "uv")
        biases = np.pad(key_bias.ravel(), (0, 2 * width))
        if projections.bias is not None:
            biases += projections.bias
        query, key, value = self.residual.project(norm, Linear(projections.weight, biases), 3)
        scale = (width // heads) ** -0.5
        by_head = net.op("Reshape", query, [0, 0, heads, -1])
        by_head = net.math("Add", by_head, distance_bias - key_bias)
        bias = self._distance_scores(by_head, scope, scale)
        self.residual.add(net.attention(query, key, value, self.frames, heads, scale, bias), output)

    def _distance_scores(self, queries: Value, scope: str, scale: float) -> Value:
        """From [batch, frames, heads, channels] to [batch, heads, frames, frames]."""
        net = self.net
        # No audio goes into the distances' keys, so they are projected once, here.
        weight = self.checkpoint[f"{scope}.relative_k_proj.weight"]
        table = self.encoded_distances @ weight.T * scale
        stored = np.float32 if net.precision is Precision.FP32 else np.float16
        table = table.reshape(len(table), self.heads, -1).swapaxes(0, 1).astype(stored)
        (keys,) = net.ops("Gather", [table, self.distances], [stored], axis=1)
        keys = net.op("Transpose", net.cast(keys, queries.dtype), perm=[0, 2, 1])
        scores = net.op("MatMul", net.op("Transpose", queries, perm=[0, 2, 1, 3]), keys)
        if self.pairs:
            return net.op("Gather", net.op("Reshape", scores, [0, 0, -1]), self.pairs, axis=2)
        return _skew(net, scores)

    def _convolution(self, scope: str) -> None:
        net, checkpoint = self.net, self.checkpoint
        norm, scope = checkpoint.norm(f"{scope}.norm_conv"), f"{scope}.conv"
        expand, output = (checkpoint.linear(f"{scope}.pointwise_conv{n}") for n in (1, 2))
        kernel, bias = self._depthwise_and_batch_norm(scope)

        def bound() -> float:
            signal = norm.bound_after(expand)[: len(kernel)]
            return float(output.bound(signal * np.abs(kernel).sum(axis=1) + np.abs(bias)).max())

        self.residual.make_room(bound)
        signal, gate = self.residual.project(norm, expand, 2)
        gated = net.keep(net.op("Mul", signal, net.op("Sigmoid", gate)), self.frames.mask)
        reach = kernel.shape[1] // 2
        self.residual.add(net.depthwise(gated, kernel, reach, reach, silu_bias=bias), output)

    def _depthwise_and_batch_norm(self, scope: str) -> tuple[Floats, Floats]:
        """The two as one kernel and bias."""
        checkpoint, depthwise = self.checkpoint, self.checkpoint.linear(f"{scope}.depthwise_conv")
        variance = checkpoint[f"{scope}.norm.running_var"] + _BATCH_NORM_EPSILON
        scale = checkpoint[f"{scope}.norm.weight"] / np.sqrt(variance)
        offset = 0 if depthwise.bias is None else depthwise.bias
        centre = offset - checkpoint[f"{scope}.norm.running_mean"]
        return (depthwise.weight * scale).T, centre * scale + checkpoint[f"{scope}.norm.bias"]
