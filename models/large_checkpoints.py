"""Makes full-size checkpoints in transformers' layout with seeded random weights, for timing.

It needs no PyTorch. Every step of Parakeet's transducer moves on by two frames, which makes
6.25 steps and tokens a second.
"""

import argparse
import itertools
import json
import string
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

Json = dict[str, object]


class Tensors(dict[str, np.ndarray]):
    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)

    def random(self, name: str, *shape: int, spread: float = 0.1, mean: float = 0) -> None:
        self[name] = self._rng.standard_normal(shape, np.float32) * spread + mean

    def layer(self, name: str, *shape: int, gain: float = 1, bias: bool = False) -> None:
        self.random(f"{name}.weight", *shape, spread=gain * float(np.prod(shape[1:])) ** -0.5)
        if bias:
            self.random(f"{name}.bias", shape[0])

    def norm(self, name: str, width: int) -> None:
        self.random(f"{name}.weight", width, mean=1)
        self.random(f"{name}.bias", width, spread=0.02)


def parakeet(tensors: Tensors) -> Json:
    """In the shape of Parakeet TDT 0.6B v3."""
    width, heads, layers, mel_bins, channels = 1024, 8, 24, 128, 256
    scope = "encoder.subsampling"
    for index in (0, 2, 5):
        tensors.layer(f"{scope}.layers.{index}", channels, 1, 3, 3, bias=True)
    for index in (3, 6):
        tensors.layer(f"{scope}.layers.{index}", channels, channels, 1, 1, bias=True)
    tensors.layer(f"{scope}.linear", width, channels * mel_bins // 8, bias=True)
    for index in range(layers):
        add_conformer_layer(tensors, f"encoder.layers.{index}", width, heads, layers**-0.5)

    triples = map("".join, itertools.product(string.ascii_lowercase, repeat=3))
    pieces = (start + triple for triple in triples for start in ("▁", ""))
    tokens = [*itertools.islice(pieces, 8192), "<blank>"]
    encoder = {"hidden_size": width, "num_attention_heads": heads, "num_hidden_layers": layers}
    config = add_transducer(tensors, width, len(tokens)) | {
        "architectures": ["ParakeetForTDT"],
        "encoder_config": encoder | {"num_mel_bins": mel_bins, "scale_input": False},
    }
    return {
        "config.json": config,
        "preprocessor_config.json": {"feature_size": mel_bins},
        "tokenizer.json": {"model": {"vocab": numbered(tokens)}, "added_tokens": []},
    }


def add_conformer_layer(tensors: Tensors, scope: str, width: int, heads: int, gain: float) -> None:
    """Branches with a greater `gain` would make all frames alike."""
    for name in ("feed_forward1", "self_att", "conv", "feed_forward2", "out"):
        tensors.norm(f"{scope}.norm_{name}", width)
    for name in ("feed_forward1", "feed_forward2"):
        tensors.layer(f"{scope}.{name}.linear1", 4 * width, width)
        tensors.layer(f"{scope}.{name}.linear2", width, 4 * width, gain=gain)
    for name in ("q", "k", "v", "relative_k"):
        tensors.layer(f"{scope}.self_attn.{name}_proj", width, width)
    tensors.layer(f"{scope}.self_attn.o_proj", width, width, gain=gain)
    for name in ("bias_u", "bias_v"):
        tensors.random(f"{scope}.self_attn.{name}", heads, width // heads)
    tensors.layer(f"{scope}.conv.pointwise_conv1", 2 * width, width, 1)
    tensors.layer(f"{scope}.conv.depthwise_conv", width, 1, 9)
    tensors.norm(f"{scope}.conv.norm", width)
    tensors.random(f"{scope}.conv.norm.running_mean", width)
    tensors.random(f"{scope}.conv.norm.running_var", width, mean=1)
    tensors.layer(f"{scope}.conv.pointwise_conv2", width, width, 1, gain=gain)


def add_transducer(tensors: Tensors, encoder_width: int, tokens: int) -> Json:
    width, layers, durations = 640, 2, [0, 1, 2, 3, 4]
    tensors.layer("encoder_projector", width, encoder_width, bias=True)
    tensors.random("decoder.embedding.weight", tokens, width, spread=1)
    for source, layer in itertools.product(("ih", "hh"), range(layers)):
        tensors.random(f"decoder.lstm.weight_{source}_l{layer}", 4 * width, width, spread=0.04)
        tensors.random(f"decoder.lstm.bias_{source}_l{layer}", 4 * width)
    # Weak, so that one token that rounding flips does not change all that follow it.
    tensors.layer("decoder.decoder_projector", width, width, gain=0.1, bias=True)
    tensors.layer("joint.head", tokens + len(durations), width, gain=4, bias=True)
    tensors["joint.head.bias"][tokens + durations.index(2)] = 50
    return {"vocab_size": tokens, "decoder_hidden_size": width, "num_decoder_layers": layers}


def wav2vec2(tensors: Tensors) -> Json:
    """In the shape of wav2vec2-base."""
    width, heads, layers, channels = 768, 12, 12, 512
    for index, taps in enumerate((10, 3, 3, 3, 3, 2, 2)):
        name = f"feature_extractor.conv_layers.{index}.conv"
        tensors.layer(name, channels, channels if index else 1, taps, gain=1.5)
    tensors.norm("feature_extractor.conv_layers.0.layer_norm", channels)
    tensors.norm("feature_projection.layer_norm", channels)
    tensors.layer("feature_projection.projection", width, channels, bias=True)
    tensors.random("encoder.pos_conv_embed.conv.weight_g", 1, 1, 128, mean=1)
    tensors.random("encoder.pos_conv_embed.conv.weight_v", width, width // 16, 128)
    tensors.random("encoder.pos_conv_embed.conv.bias", width)
    tensors.norm("encoder.layer_norm", width)
    for scope in (f"encoder.layers.{index}" for index in range(layers)):
        for name in ("q", "k", "v", "out"):
            tensors.layer(f"{scope}.attention.{name}_proj", width, width, gain=0.5, bias=True)
        name = f"{scope}.feed_forward"
        tensors.layer(f"{name}.intermediate_dense", 4 * width, width, bias=True)
        tensors.layer(f"{name}.output_dense", width, 4 * width, gain=0.3, bias=True)
        tensors.norm(f"{scope}.layer_norm", width)
        tensors.norm(f"{scope}.final_layer_norm", width)

    tokens = ["<pad>", "<s>", "</s>", "<unk>", "|", *string.ascii_uppercase, "'"]
    tensors.layer("lm_head", len(tokens), width, gain=4, bias=True)
    tensors["lm_head.bias"][:5] = [10, -30, -30, -30, 6]  # Most frames are blank, as in speech.
    config = {
        "architectures": ["Wav2Vec2ForCTC"],
        "vocab_size": len(tokens),
        "hidden_size": width,
        "num_attention_heads": heads,
        "num_hidden_layers": layers,
        "conv_dim": [channels] * 7,
    }
    return {"config.json": config, "preprocessor_config.json": {}, "vocab.json": numbered(tokens)}


def numbered(tokens: list[str]) -> dict[str, int]:
    return {token: index for index, token in enumerate(tokens)}


# Each adds its tensors, and returns its side files by name.
RECIPES = {"large-parakeet": parakeet, "large-wav2vec2": wav2vec2}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parent", type=Path, help="each model gets a folder in this one")
    parser.add_argument("names", nargs="+", choices=RECIPES)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for name in arguments.names:
        side_files = RECIPES[name](tensors := Tensors(arguments.seed))
        (folder := arguments.parent / name).mkdir(parents=True, exist_ok=True)
        save_file(dict(tensors), folder / "model.safetensors")
        for file, contents in side_files.items():
            (folder / file).write_text(json.dumps(contents))


if __name__ == "__main__":
    main()
