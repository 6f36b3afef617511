"""Makes a checkpoint in the shape of Parakeet TDT 0.6B with seeded random weights, for timing.

It needs no PyTorch. Every step of its transducer moves on by two frames, which is 6.25 steps a
second, so that its loop is as long as the trained model's is on brisk speech.
"""

import argparse
import itertools
import json
import string
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

WIDTH, HEADS, HIDDEN, LAYERS, TAPS = 1024, 8, 4096, 24, 9
MEL_BINS, CHANNELS = 128, 256
DECODER_WIDTH, DECODER_LAYERS = 640, 2
VOCABULARY_SIZE, DURATIONS, STEP_FRAMES = 8193, [0, 1, 2, 3, 4], 2
CONFIG = {
    "architectures": ["ParakeetForTDT"],
    "vocab_size": VOCABULARY_SIZE,
    "decoder_hidden_size": DECODER_WIDTH,
    "num_decoder_layers": DECODER_LAYERS,
    "encoder_config": {
        "hidden_size": WIDTH,
        "num_attention_heads": HEADS,
        "num_hidden_layers": LAYERS,
        "num_mel_bins": MEL_BINS,
        "scale_input": False,
    },
}


class Tensors(dict[str, np.ndarray]):
    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)

    def random(self, name: str, *shape: int, spread: float = 0.1, mean: float = 0) -> None:
        self[name] = self._rng.standard_normal(shape, np.float32) * spread + mean

    def layer(self, name: str, *shape: int, gain: float = 1, bias: bool = False) -> None:
        self.random(f"{name}.weight", *shape, spread=gain * float(np.prod(shape[1:])) ** -0.5)
        if bias:
            self.random(f"{name}.bias", shape[0])

    def norm(self, name: str) -> None:
        self.random(f"{name}.weight", WIDTH, mean=1)
        self.random(f"{name}.bias", WIDTH, spread=0.02)


def add_subsampling(tensors: Tensors) -> None:
    scope = "encoder.subsampling"
    for index in (0, 2, 5):
        tensors.layer(f"{scope}.layers.{index}", CHANNELS, 1, 3, 3, bias=True)
    for index in (3, 6):
        tensors.layer(f"{scope}.layers.{index}", CHANNELS, CHANNELS, 1, 1, bias=True)
    tensors.layer(f"{scope}.linear", WIDTH, CHANNELS * MEL_BINS // 8, bias=True)


def add_layer(tensors: Tensors, scope: str) -> None:
    weak = LAYERS**-0.5  # Stronger branches would make all frames alike.
    for name in ("feed_forward1", "self_att", "conv", "feed_forward2", "out"):
        tensors.norm(f"{scope}.norm_{name}")
    for name in ("feed_forward1", "feed_forward2"):
        tensors.layer(f"{scope}.{name}.linear1", HIDDEN, WIDTH)
        tensors.layer(f"{scope}.{name}.linear2", WIDTH, HIDDEN, gain=weak)
    for name in ("q", "k", "v", "relative_k"):
        tensors.layer(f"{scope}.self_attn.{name}_proj", WIDTH, WIDTH)
    tensors.layer(f"{scope}.self_attn.o_proj", WIDTH, WIDTH, gain=weak)
    for name in ("bias_u", "bias_v"):
        tensors.random(f"{scope}.self_attn.{name}", HEADS, WIDTH // HEADS)
    tensors.layer(f"{scope}.conv.pointwise_conv1", 2 * WIDTH, WIDTH, 1)
    tensors.layer(f"{scope}.conv.depthwise_conv", WIDTH, 1, TAPS)
    tensors.norm(f"{scope}.conv.norm")
    tensors.random(f"{scope}.conv.norm.running_mean", WIDTH)
    tensors.random(f"{scope}.conv.norm.running_var", WIDTH, mean=1)
    tensors.layer(f"{scope}.conv.pointwise_conv2", WIDTH, WIDTH, 1, gain=weak)


def add_transducer(tensors: Tensors) -> None:
    width = DECODER_WIDTH
    tensors.layer("encoder_projector", width, WIDTH, bias=True)
    tensors.random("decoder.embedding.weight", VOCABULARY_SIZE, width, spread=1)
    for source, layer in itertools.product(("ih", "hh"), range(DECODER_LAYERS)):
        tensors.random(f"decoder.lstm.weight_{source}_l{layer}", 4 * width, width, spread=0.04)
        tensors.random(f"decoder.lstm.bias_{source}_l{layer}", 4 * width)
    # Weak, so that one token that rounding flips does not change all that follow it.
    tensors.layer("decoder.decoder_projector", width, width, gain=0.1, bias=True)
    tensors.layer("joint.head", VOCABULARY_SIZE + len(DURATIONS), width, gain=4, bias=True)
    tensors["joint.head.bias"][VOCABULARY_SIZE + DURATIONS.index(STEP_FRAMES)] = 50


def vocabulary() -> list[str]:
    """Half of the pieces start a word."""
    triples = map("".join, itertools.product(string.ascii_lowercase, repeat=3))
    pieces = (start + triple for triple in triples for start in ("▁", ""))
    return [*itertools.islice(pieces, VOCABULARY_SIZE - 1), "<blank>"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    tensors = Tensors(arguments.seed)
    add_subsampling(tensors)
    for index in range(LAYERS):
        add_layer(tensors, f"encoder.layers.{index}")
    add_transducer(tensors)

    arguments.folder.mkdir(parents=True, exist_ok=True)
    save_file(dict(tensors), arguments.folder / "model.safetensors")
    ids = {token: index for index, token in enumerate(vocabulary())}
    side_files = {
        "config.json": CONFIG,
        "preprocessor_config.json": {"feature_size": MEL_BINS},
        "tokenizer.json": {"model": {"vocab": ids}, "added_tokens": []},
    }
    for name, contents in side_files.items():
        (arguments.folder / name).write_text(json.dumps(contents))


if __name__ == "__main__":
    main()
