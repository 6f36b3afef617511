"""The conformer's layers, whose attention adds a term for each pair's distance."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from paraserve.messages.arrays import Array, Floats
from paraserve.models.rebuild.checkpoint import Checkpoint
from paraserve.runtime import padding
from paraserve.runtime.graph import Value
from paraserve.runtime.layers import Linear, Network, Rows, headroom
from paraserve.settings import Precision

MOST_FRAMES = 384
"""The bucket that holds the longest utterance, and so the reach of the tables of distances."""
_BATCH_NORM_EPSILON = 1e-5


def feeds(lengths: Array, padded_frames: int) -> dict[str, Array]:
    """Each query is scored against every distance, and each key then picks its own."""
    frames = np.arange(padded_frames)
    return padding.describe_rows("frames", lengths, padded_frames) | {
        "distances": np.arange(MOST_FRAMES - padded_frames, MOST_FRAMES + padded_frames - 1),
        "pairs": frames[:, None] * (2 * padded_frames - 2) + frames + padded_frames - 1,
    }


def add_conformer(net: Network, x: Value, checkpoint: Checkpoint) -> Value:
    settings = checkpoint.config["encoder_config"]
    builder = _Builder(
        net,
        checkpoint,
        settings["num_attention_heads"],
        net.rows_input("frames"),
        net.input("distances", np.int64, "distances"),
        net.input("pairs", np.int64, "frames", "frames"),
        _encode_distances(settings["hidden_size"]),
    )
    if settings.get("scale_input", True):
        x = net.math("Mul", x, settings["hidden_size"] ** 0.5)
    for index in range(settings["num_hidden_layers"]):
        x = builder.layer(x, f"encoder.layers.{index}")
    return x


def _encode_distances(width: int) -> Floats:
    """From the furthest key before a query to the furthest after it."""
    angles = np.arange(MOST_FRAMES - 1, -MOST_FRAMES, -1)[:, None] * 1e4 ** -(
        np.r_[:width:2] / width
    )
    return np.stack([np.sin(angles), np.cos(angles)], axis=2).reshape(-1, width).astype(np.float32)


@dataclass(frozen=True)
class _Builder:
    net: Network
    checkpoint: Checkpoint
    heads: int
    frames: Rows
    distances: Value
    pairs: Value
    encoded_distances: Floats

    def layer(self, x: Value, scope: str) -> Value:
        x = self._feed_forward(x, scope, "feed_forward1")
        x = self._convolution(self._attention(x, scope), scope)
        x = self._feed_forward(x, scope, "feed_forward2")
        return self.net.norm(x, self.checkpoint.norm(f"{scope}.norm_out"))

    def _feed_forward(self, x: Value, scope: str, name: str) -> Value:
        norm = self.checkpoint.norm(f"{scope}.norm_{name}")
        expand, contract = (self.checkpoint.linear(f"{scope}.{name}.linear{n}") for n in (1, 2))
        inner = self._silu(self.net.normed_linear(x, norm, expand))
        halved = contract.divided_by(2)
        return self._add_branch(x, inner, lambda: norm.bound_after(expand), halved)

    def _attention(self, x: Value, scope: str) -> Value:
        net, checkpoint, heads = self.net, self.checkpoint, self.heads
        norm, scope = checkpoint.norm(f"{scope}.norm_self_att"), f"{scope}.self_attn"
        projections = checkpoint.linear(*(f"{scope}.{part}_proj" for part in "qkv"))
        query, key, value = net.split(net.normed_linear(x, norm, projections), 3)
        width = len(norm.scale)
        scale = (width // heads) ** -0.5

        # No audio goes into the distances' keys, so they are projected once, here.
        table = self.encoded_distances @ checkpoint[f"{scope}.relative_k_proj.weight"].T * scale
        stored = np.float32 if net.precision is Precision.FP32 else np.float16
        table = table.reshape(len(table), heads, -1).swapaxes(0, 1).astype(stored)
        keys = net.cast(
            net.ops("Gather", [table, self.distances], [stored], axis=1)[0], query.dtype
        )
        by_head = net.op("Reshape", query, [0, 0, heads, -1])
        by_head = net.math("Add", by_head, checkpoint[f"{scope}.bias_v"])
        by_head = net.op("Transpose", by_head, perm=[0, 2, 1, 3])
        scores = net.op("MatMul", by_head, net.op("Transpose", keys, perm=[0, 2, 1]))
        bias = net.op("Gather", net.op("Reshape", scores, [0, 0, -1]), self.pairs, axis=2)

        query = net.math("Add", query, checkpoint[f"{scope}.bias_u"].ravel())
        context = net.attention(query, key, value, self.frames, heads, scale, bias)
        output = checkpoint.linear(f"{scope}.o_proj")
        return self._add_branch(x, context, lambda: norm.bound_after(projections)[-width:], output)

    def _convolution(self, x: Value, scope: str) -> Value:
        net, checkpoint = self.net, self.checkpoint
        norm, scope = checkpoint.norm(f"{scope}.norm_conv"), f"{scope}.conv"
        expand = checkpoint.linear(f"{scope}.pointwise_conv1")
        signal, gate = net.split(net.normed_linear(x, norm, expand), 2)
        gated = net.keep(net.op("Mul", signal, net.op("Sigmoid", gate)), self.frames.mask)
        kernel, bias = self._depthwise_and_batch_norm(scope)
        reach = kernel.shape[1] // 2
        inner = self._silu(net.math("Add", net.depthwise(gated, kernel, reach, reach), bias))

        def bound() -> Floats:
            signal_bound = norm.bound_after(expand)[: len(kernel)]
            filtered: Floats = signal_bound * np.abs(kernel).sum(axis=1) + np.abs(bias)
            return filtered

        return self._add_branch(x, inner, bound, checkpoint.linear(f"{scope}.pointwise_conv2"))

    def _depthwise_and_batch_norm(self, scope: str) -> tuple[Floats, Floats]:
        """The two as one kernel and bias."""
        checkpoint, depthwise = self.checkpoint, self.checkpoint.linear(f"{scope}.depthwise_conv")
        variance = checkpoint[f"{scope}.norm.running_var"] + _BATCH_NORM_EPSILON
        scale = checkpoint[f"{scope}.norm.weight"] / np.sqrt(variance)
        offset = 0 if depthwise.bias is None else depthwise.bias
        centre = offset - checkpoint[f"{scope}.norm.running_mean"]
        return (depthwise.weight * scale).T, centre * scale + checkpoint[f"{scope}.norm.bias"]

    def _add_branch(
        self, x: Value, inner: Value, inner_bound: Callable[[], Floats], output: Linear
    ) -> Value:
        """Trained branches can overflow fp16, so there the last product is computed smaller."""
        gain = 1.0
        if self.net.precision is Precision.FP16:
            gain = headroom(float(output.bound(inner_bound()).max()))
            output = output.divided_by(gain)
        return self.net.add(x, self.net.linear(inner, output), gain)

    def _silu(self, x: Value) -> Value:
        return self.net.op("Mul", x, self.net.op("Sigmoid", x))
