"""Makes tiny FunASR checkpoints, and records the tokens that the funasr package gets from each."""

import json
import random
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import soundfile
import torch
import yaml
from funasr import AutoModel
from sentencepiece import sentencepiece_model_pb2

import generate
import network
import punctuation
from network import Shape

EXPORTS = Path(__file__).parents[1] / "tests/exports"
CHUNK_SAMPLES = 9600
_TINY = Shape(width=32, heads=2, hidden=48, encoder_layers=2, decoder_layers=3, attending_layers=2)
# Each is saved another way, by `save`.
SHAPES = {
    "trained": replace(_TINY, heads=4, kernel=7, encoder_shift=2, tail=0.4),
    "timing": replace(_TINY, kind="timing"),
    "seaco": replace(_TINY, kind="seaco"),
    "contextual": replace(_TINY, kind="contextual"),
    "streaming": replace(_TINY, kind="streaming", attending_layers=3),
    "sense-voice": replace(_TINY, kind="sense-voice", width=48, second_encoder_layers=1),
}


def save(name: str, model: torch.nn.Module, path: Path) -> None:
    weights: Any = model.state_dict()
    if name == "trained":
        optimiser = torch.optim.Adam(model.predictor.cif_output.parameters())
        model.predictor.cif_output.weight.sum().backward()
        optimiser.step()
        wrapped = {f"module.{key}": value for key, value in model.state_dict().items()}
        weights = {"epoch": 3, "optimizer": optimiser.state_dict(), "state_dict": wrapped}
    elif name != "timing":
        dtype = torch.bfloat16 if name == "streaming" else torch.float16
        # Transposed twice, a matrix is stored by columns.
        weights = {key: v.t().contiguous().t() if v.ndim == 2 else v for key, v in weights.items()}
        weights = {key: value.to(dtype) for key, value in weights.items()}
    torch.save(weights, path)


def write_speech_model(name: str, shape: Shape, folder: Path) -> None:
    model, tokens, cmvn = generate.random_model(shape, 200, 0, generate.CLIPS)
    network.write_side_files(shape, tokens, cmvn, folder)
    config = network.config(shape) | {"tokenizer": "CharTokenizer", "tokenizer_conf": {}}
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    save(name, model, folder / "model.pt")


def write_punctuation_model(folder: Path) -> None:
    model, tokens, config = punctuation.build("punctuation")
    config |= {"tokenizer": "CharTokenizer", "tokenizer_conf": {}}
    (folder / "config.yaml").write_text(yaml.safe_dump(config, allow_unicode=True), "utf-8")
    (folder / "tokens.json").write_text(json.dumps(tokens, ensure_ascii=False), "utf-8")
    save("punctuation", model, folder / "model.pt")


def use_sentence_pieces(folder: Path) -> None:
    """SenseVoice is published with these in place of a list of tokens."""
    message = sentencepiece_model_pb2.ModelProto()
    for token in json.loads((folder / "tokens.json").read_text("utf-8")):
        message.pieces.add(piece=token, type=2 if token == "<unk>" else 1)
    (folder / "chn_jpn_yue_eng_ko_spectok.bpe.model").write_bytes(message.SerializeToString())
    (folder / "tokens.json").unlink()


def recognize(name: str, loaded: AutoModel, samples: np.ndarray) -> list[int]:
    """The best token at each place, as the model's last layer gives them."""
    model, ids = loaded.model, []
    last = model.ctc.ctc_lo if name == "sense-voice" else model.decoder.output_layer
    with last.register_forward_hook(lambda *call: ids.extend(call[2][0].argmax(-1).tolist())):
        if name != "streaming":
            # What FunASR does with the tokens is of no interest, and random ones can upset it.
            with mock.patch.object(loaded.kwargs["tokenizer"], "decode", return_value=""):
                loaded.generate(samples, language="zh", disable_pbar=True)
            return ids
        cache: dict[str, Any] = {}
        for end in range(CHUNK_SAMPLES, len(samples), CHUNK_SAMPLES):
            chunk = samples[end - CHUNK_SAMPLES : end]
            loaded.generate(chunk, cache=cache, chunk_size=[5, 10, 5], disable_pbar=True)
    return ids


def punctuate(loaded: AutoModel, tokens: list[str]) -> dict[str, list[int]]:
    rng = random.Random(0)
    sentences = [[rng.randrange(3, len(tokens)) for _ in range(n)] for n in (3, 20, 45)]
    return {
        " ".join(tokens[each] for each in ids): loaded.model.punc_forward(
            torch.tensor([ids]), torch.tensor([len(ids)])
        )[0][0]
        .argmax(-1)
        .tolist()
        for ids in sentences
    }


def export_with_hotword_network(folder: Path, loaded: AutoModel) -> None:
    shutil.copytree(folder, exported := folder.with_name(f"{folder.name}-onnx"))
    (exported / "model.pt").unlink()
    width, randn = loaded.model.encoder.output_size(), torch.randn
    with (
        tempfile.TemporaryDirectory() as scratch,
        # The exporter's example of hotwords has the full-size model's width.
        mock.patch("torch.randn", lambda *shape: randn([width if n == 512 else n for n in shape])),
    ):
        classes = {part: loaded.kwargs[part] for part in ("encoder", "predictor", "decoder")}
        seaco = {"seaco_decoder": "ParaformerSANMDecoder"}
        network.run_exporter(loaded.model, Path(scratch), int8=False, **classes, **seaco)
        for path in Path(scratch).glob("*.onnx"):
            shutil.copy(path, exported)


def main() -> None:
    shutil.rmtree(parent := EXPORTS / "checkpoints", ignore_errors=True)
    clips = {p.stem: soundfile.read(p, dtype="float32")[0] for p in generate.CLIPS.glob("*.flac")}
    heard = {}
    for name in (*SHAPES, "punctuation"):
        (folder := parent / name).mkdir(parents=True)
        if name in SHAPES:
            write_speech_model(name, SHAPES[name], folder)
        else:
            write_punctuation_model(folder)
        loaded = AutoModel(model=str(folder), device="cpu", disable_update=True)
        if name in SHAPES:
            heard[name] = {clip: recognize(name, loaded, clips[clip]) for clip in sorted(clips)}
        else:
            heard[name] = punctuate(loaded, json.loads((folder / "tokens.json").read_text("utf-8")))
        if name in {"seaco", "contextual"}:
            export_with_hotword_network(folder, loaded)
    use_sentence_pieces(parent / "sense-voice")
    (parent / "funasr.json").write_text(json.dumps(heard, separators=(",", ":")))


if __name__ == "__main__":
    main()
