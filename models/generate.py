"""Makes exports with seeded random weights: the tests' small ones, and full size."""

import argparse
import dataclasses
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic

import network
import sense_voice
from network import Shape
from paraserve.models.fbank import log_mel

CLIPS = Path(__file__).parents[1] / "server/paraserve/bundled/clips"
TOKENS_PER_ROW = 4 * 0.06
_TINY = Shape(width=32, heads=2, hidden=64, encoder_layers=3, decoder_layers=2, attending_layers=2)


@dataclass(frozen=True)
class Recipe:
    shape: Shape
    vocabulary_size: int = 200
    sherpa_layout: bool = True
    fp32: bool = True
    int8: bool = False
    per_tensor: bool = False
    """Quantise with one signed scale a matrix, not by FunASR's recipe."""
    twin_layers: bool = False
    """Repeat one layer's norms and biases, which the exporter then stores once."""


def _tiny(**changes: object) -> Shape:
    return dataclasses.replace(_TINY, **changes)


RECIPES = {
    "large": Recipe(Shape(attending_layers=6), 8359, int8=True),
    "large-streaming": Recipe(Shape(kind="streaming"), 8404, int8=True),
    "large-sense-voice": Recipe(Shape(kind="sense-voice"), 25055, int8=True),
    "sense-voice": Recipe(_tiny(kind="sense-voice", width=48, second_encoder_layers=2)),
    "sense-voice-funasr": Recipe(
        _tiny(kind="sense-voice", width=48, heads=4, second_encoder_layers=1),
        sherpa_layout=False,
        fp32=False,
        int8=True,
    ),
    "funasr-layout": Recipe(
        _tiny(width=48, heads=3, kernel=7, encoder_shift=2, decoder_layers=3, tail=0.4),
        sherpa_layout=False,
        int8=True,
    ),
    "timing-int8": Recipe(_tiny(kind="timing"), fp32=False, int8=True),
    "streaming": Recipe(_tiny(kind="streaming"), sherpa_layout=False, int8=True),
    # These are meant for the environment of requirements-2024.txt.
    "2024": Recipe(_tiny(heads=4, decoder_layers=4), int8=True, twin_layers=True),
    "2024-timing": Recipe(_tiny(kind="timing", kernel=5)),
    "2024-per-tensor": Recipe(_tiny(), fp32=False, per_tensor=True, twin_layers=True),
    "2024-streaming": Recipe(_tiny(kind="streaming", kernel=7)),
}


def vocabulary(size: int) -> list[str]:
    latin = ["ab@@", "cd@@", "ef", "gh", "i", "j", "kl@@", "mn", "it's"]
    characters = [chr(0x4E00 + index) for index in range(size - len(latin) - 4)]
    return ["<blank>", "<s>", "</s>", *latin, *characters, "<unk>"]


def randomise(model: torch.nn.Module, shape: Shape) -> None:
    """Random everywhere, with residual branches weak enough that rows stay distinct."""
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            parameter.normal_(0, 0.1)
        elif parameter.ndim == 1:
            parameter.uniform_(0.7, 1.3)
        else:
            parameter.normal_(0, parameter[0].numel() ** -0.5)
        encoding = name.startswith(("encoder.encoders.", "encoder.tp_encoders."))
        decoding = name.startswith(("decoder.decoders.", "decoder.decoders2."))
        if encoding and any(part in name for part in ("linear_out", "w_2", "q_k_v")):
            parameter *= shape.encoder_layers**-0.5
        if decoding and any(part in name for part in ("linear_out", "norm2")):
            parameter *= 0.5 * shape.decoder_layers**-0.5


def calibrate(model: torch.nn.Module, clips: list[np.ndarray]) -> None:
    """Sets the last biases so that speech yields four varied, ordinary tokens a second."""
    states = []
    for rows in clips:
        encoder, valid = model.encoder, torch.ones(1, 1, len(rows))
        scaled = torch.from_numpy(rows)[None] * encoder.output_size() ** 0.5
        hidden = encoder.encoders(encoder.encoders0(scaled, valid)[0], valid)[0]
        states.append(encoder.after_norm(hidden))
    for _ in range(8):
        alphas = [network.alphas_before_sigmoid(model, hidden).sigmoid() for hidden in states]
        model.predictor.cif_output.bias -= (torch.cat(alphas, 1).mean() / TOKENS_PER_ROW).log()
    logits = []
    for hidden, weights in zip(states, alphas, strict=True):
        count = weights.sum(1).int()
        embeds = network.cif_weights(weights, int(count)) @ hidden
        length = torch.tensor([hidden.shape[1]])
        no_hotword = [hidden[:, :1]] * hasattr(model.decoder, "bias_decoder")
        logits.append(model.decoder(hidden, length, embeds, count, *no_hotword)[0][0])
    output, mean = model.decoder.output_layer, torch.cat(logits).mean(0)
    gain = 2 / (torch.cat(logits) - mean).std()
    output.weight *= gain
    output.bias.copy_((output.bias - mean) * gain)
    output.bias[[0, 1, 2, -1]] = -30


def random_model(
    shape: Shape, vocabulary_size: int, seed: int, speech: Path, *, twin_layers: bool = False
) -> tuple[torch.nn.Module, list[str], network.Cmvn]:
    torch.manual_seed(seed)
    paths = sorted(speech.glob("*.flac"))[:12]
    clips = [network.stack(log_mel(soundfile.read(path, dtype="float32")[0])) for path in paths]
    cmvn, is_ctc = network.Cmvn.measure(np.vstack(clips)), shape.kind == "sense-voice"
    tokens = (sense_voice.vocabulary if is_ctc else vocabulary)(vocabulary_size)
    model = network.build(shape, len(tokens)).eval()
    with torch.no_grad():
        randomise(model, shape)
        if twin_layers:
            first, second = model.encoder.encoders
            for source, twin in zip(first.parameters(), second.parameters(), strict=True):
                if twin.ndim != 2:
                    twin.copy_(source)
        (sense_voice.calibrate if is_ctc else calibrate)(model, [cmvn(rows) for rows in clips])
    return model, tokens, cmvn


def generate(recipe: Recipe, folder: Path, seed: int, speech: Path) -> None:
    model, tokens, cmvn = random_model(
        recipe.shape, recipe.vocabulary_size, seed, speech, twin_layers=recipe.twin_layers
    )
    network.export_funasr_layout(model, recipe.shape, tokens, cmvn, folder, int8=recipe.int8)
    if recipe.per_tensor:
        quantize_dynamic(
            folder / "model.onnx",
            folder / "model_quant.onnx",
            op_types_to_quantize=["MatMul"],
            weight_type=QuantType.QInt8,
        )
    if not recipe.fp32:
        (folder / "model.onnx").unlink()
    if recipe.sherpa_layout:
        network.convert_to_sherpa_layout(recipe.shape, tokens, cmvn, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parent", type=Path, help="each model gets a folder in this one")
    parser.add_argument("names", nargs="+", choices=RECIPES)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--speech", type=Path, default=CLIPS, help="16 kHz FLAC files that set the token rate"
    )
    arguments = parser.parse_args()
    for name in arguments.names:
        generate(RECIPES[name], arguments.parent / name, arguments.seed, arguments.speech)


if __name__ == "__main__":
    main()
