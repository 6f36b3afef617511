"""The transformer that turns frames into CTC candidates."""

import numpy as np

from paraserve.models.candidates import add_candidates
from paraserve.models.rebuild.checkpoint import Checkpoint
from paraserve.runtime.graph import Value
from paraserve.runtime.layers import Network, Rows


def build_transformer(net: Network, checkpoint: Checkpoint) -> Network:
    frames = net.rows_input("frames")
    x = net.input("features", np.float32, "batch", "frames", checkpoint.config["conv_dim"][-1])
    norm = checkpoint.norm("feature_projection.layer_norm")
    x = net.normed_linear(
        net.keep(x, frames.mask), norm, checkpoint.linear("feature_projection.projection")
    )
    x = net.keep(net.widen(x), frames.mask)
    x = net.norm(net.add(x, _positions(net, x, checkpoint)), checkpoint.norm("encoder.layer_norm"))
    for index in range(checkpoint.config["num_hidden_layers"]):
        x = _layer(net, x, frames, checkpoint, f"encoder.layers.{index}")
    add_candidates(net, net.float_linear(x, checkpoint.linear("lm_head")))
    return net


def _positions(net: Network, x: Value, checkpoint: Checkpoint) -> Value:
    """A wide grouped convolution, stored as a direction and a length for each tap."""
    prefix = "encoder.pos_conv_embed.conv"
    names = ("weight_g", "weight_v")
    if f"{prefix}.weight_g" not in checkpoint:
        names = ("parametrizations.weight.original0", "parametrizations.weight.original1")
    length, direction = (checkpoint[f"{prefix}.{name}"] for name in names)
    weight = length * direction / np.linalg.norm(direction, axis=(0, 1), keepdims=True)
    taps = weight.shape[2]
    filtered = net.grouped(net.cast(x, net.working_type), weight, taps // 2, (taps - 1) // 2)
    return net.op("Gelu", net.math("Add", filtered, checkpoint[f"{prefix}.bias"]))


def _layer(net: Network, x: Value, frames: Rows, checkpoint: Checkpoint, scope: str) -> Value:
    heads = checkpoint.config["num_attention_heads"]
    projections = checkpoint.linear(*(f"{scope}.attention.{part}_proj" for part in "qkv"))
    query, key, value = net.split(net.linear(x, projections), 3)
    scale = (checkpoint.config["hidden_size"] // heads) ** -0.5
    context = net.attention(query, key, value, frames, heads, scale)
    x = net.add(x, net.linear(context, checkpoint.linear(f"{scope}.attention.out_proj")))
    x = net.norm(x, checkpoint.norm(f"{scope}.layer_norm"))
    expanded = net.linear(x, checkpoint.linear(f"{scope}.feed_forward.intermediate_dense"))
    contract = checkpoint.linear(f"{scope}.feed_forward.output_dense")
    x = net.add(x, net.linear(net.op("Gelu", expanded), contract))
    return net.norm(x, checkpoint.norm(f"{scope}.final_layer_norm"))
