"""Records what transformers computes with Parakeet, for the tests and the benchmarks.

With no arguments, it makes a tiny random model with each head. Given a published model and a
folder of FLAC or WAV files, it prints that model's transcripts.
"""

import argparse
import json
import string
import warnings
from pathlib import Path

import numpy as np
import soundfile
import tokenizers
import torch
import transformers

ROOT = Path(__file__).parents[1]
CLIPS = sorted((ROOT / "server/paraserve/bundled/clips").glob("*.flac"))
LETTERS = [*string.ascii_lowercase, *(f"▁{each}" for each in string.ascii_lowercase)]
ENCODER = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "intermediate_size": 64,
    "subsampling_conv_channels": 16,
}


def features(extractor: transformers.ParakeetFeatureExtractor, path: Path) -> dict:
    samples, rate = soundfile.read(path, dtype="float32")
    return extractor(samples, sampling_rate=rate, return_tensors="pt")


def randomise(model: torch.nn.Module) -> None:
    """Every norm and bias too, so that none can be misread unnoticed."""
    for name, tensor in model.state_dict().items():
        if name.endswith("running_var"):
            tensor.uniform_(0.5, 2)
        elif tensor.is_floating_point():
            spread = tensor[0].numel() ** -0.5 if tensor.ndim > 1 else 0.1
            tensor += torch.randn_like(tensor) * spread


def standardise(layer: torch.nn.Linear, inputs: torch.Tensor, spread: float) -> torch.Tensor:
    """Gives each of the layer's outputs on `inputs` a mean of 0 and that spread."""
    layer.weight *= spread / layer(inputs).std(dim=0)[:, None]
    layer.bias -= layer(inputs).mean(dim=0)
    return layer(inputs)


def save(model: torch.nn.Module, extractor: object, tokens: list[str], name: str) -> Path:
    model.save_pretrained(folder := ROOT / "tests/exports" / name)
    extractor.save_pretrained(folder)
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE({token: index for index, token in enumerate(tokens[:-1])}, [])
    )
    tokenizer.add_special_tokens(tokens[-1:])
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    return folder


def make_ctc() -> None:
    """Its weights are saved in bfloat16."""
    tokens = ["<unk>", *LETTERS, "<pad>"]
    config = transformers.ParakeetCTCConfig(
        vocab_size=len(tokens), pad_token_id=len(tokens) - 1, encoder_config=ENCODER
    )
    randomise(model := transformers.ParakeetForCTC(config).eval())
    model.ctc_head.weight *= 4
    extractor = transformers.ParakeetFeatureExtractor()
    folder = save(model.bfloat16(), extractor, tokens, "parakeet-ctc")
    model = transformers.ParakeetForCTC.from_pretrained(folder, dtype=torch.float32)
    logits = model(**features(extractor, CLIPS[0].with_stem("hello"))).logits[0]
    np.save(folder / "hello-scores.npy", logits.log_softmax(-1).numpy())


def make_tdt() -> None:
    tokens = ["<unk>", "<pad>", *LETTERS, *"▁.,12ждёλω", "▁ж", "▁я", "▁λ", "<blank>"]
    without_biases = {"attention_bias": False, "convolution_bias": False, "scale_input": False}
    config = transformers.ParakeetTDTConfig(
        vocab_size=len(tokens),
        blank_token_id=len(tokens) - 1,
        pad_token_id=1,
        decoder_hidden_size=32,
        encoder_config=ENCODER | without_biases | {"num_mel_bins": 128},
    )
    randomise(model := transformers.ParakeetForTDT(config).eval())
    extractor = transformers.ParakeetFeatureExtractor(feature_size=128)
    # Audio and earlier tokens both matter, choices are clear, and a good share are blanks.
    encoded = model.encoder(**features(extractor, CLIPS[0])).last_hidden_state[0]
    model.decoder.embedding.weight *= 8
    earlier = model.decoder.embedding(torch.randint(len(tokens), (len(encoded),)))
    joined = standardise(model.encoder_projector, encoded, 1) + standardise(
        model.decoder.decoder_projector, model.decoder.lstm(earlier)[0], 0.5
    )
    standardise(model.joint.head, joined.relu(), 4)
    model.joint.head.bias[len(tokens) - 1] += 7
    model.joint.head.bias[len(tokens)] -= 3
    model.generation_config.update(
        decoder_start_token_id=len(tokens) - 1,
        suppress_tokens=[*range(len(tokens), len(tokens) + len(config.durations))],
    )
    folder, recorded = save(model, extractor, tokens, "parakeet-tdt"), {}
    for path in CLIPS:
        output = model.generate(**features(extractor, path), return_dict_in_generate=True)
        ids, durations = output.sequences[0], output.durations[0]
        spoken = (ids != config.blank_token_id) & (torch.arange(len(ids)) > 0)
        rows = durations.cumsum(0) - durations
        recorded[path.stem] = {"ids": ids[spoken].tolist(), "rows": rows[spoken].tolist()}
    (folder / "tokens-heard.json").write_text(json.dumps(recorded))


def transcribe(repository: str, folder: Path) -> None:
    processor = transformers.AutoProcessor.from_pretrained(repository)
    architecture = transformers.AutoConfig.from_pretrained(repository).architectures[0]
    model = getattr(transformers, architecture).from_pretrained(repository, dtype=torch.float32)
    for path in sorted([*folder.glob("*.flac"), *folder.glob("*.wav")]):
        inputs = features(processor.feature_extractor, path)
        ids = model.generate(**inputs, return_dict_in_generate=True).sequences
        print(path.name, *processor.batch_decode(ids, skip_special_tokens=True), sep="\t")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", nargs="?")
    parser.add_argument("folder", nargs="?", type=Path)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    warnings.simplefilter("ignore", UserWarning)
    torch.set_grad_enabled(False)
    if arguments.repository:
        transcribe(arguments.repository, arguments.folder)
    else:
        make_ctc()
        make_tdt()


if __name__ == "__main__":
    main()
