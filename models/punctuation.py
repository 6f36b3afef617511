"""Exports CT-Transformer punctuation models: the toy, and two with seeded random weights."""

import argparse
import json
import random
from pathlib import Path
from typing import Any

import onnx
import torch
from funasr.register import tables

import lexicon
import network

MARKS = ["<unk>", "_", "，", "。", "？", "、"]
# All that the toy learns: these words end a clause, a sentence or a question.
RULES = {
    "，": "你好 之外 早上 hello yes no morning",
    "。": "成功 再见 谢谢 窗户 电话 服务 world window api light music you",
    "？": "吗 多少",
}
SHAPES = {  # Width, heads, hidden width, layers, and words besides the toys' own.
    "demo-punct": (32, 2, 64, 2, 0),
    "punctuation": (32, 4, 64, 3, 100),
    "large-punctuation": (256, 8, 1024, 4, 272_560),
}


def units(word: lexicon.Word) -> list[str]:
    return [word.text] if word.text.isascii() else list(word.text)


def train(model: torch.nn.Module, tokens: list[str]) -> None:
    rng, optimiser = random.Random(0), torch.optim.Adam(model.parameters(), 3e-3)
    marks = {word: MARKS.index(mark) for mark, words in RULES.items() for word in words.split()}
    for _ in range(600):
        length, batch = rng.randint(2, 40), []
        for _ in range(32):
            words = rng.choices(lexicon.WORDS[rng.choice(["zh", "en"])], k=length)
            pairs = [
                (tokens.index(unit), marks.get(word.text, 1) if place == len(units(word)) else 1)
                for word in words
                for place, unit in enumerate(units(word), 1)
            ]
            batch.append(pairs[:length])
        ids, labels = torch.tensor(batch).unbind(2)
        logits, _ = model.punc_forward(ids, torch.full((32,), length))
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(logits.transpose(1, 2), labels).backward()
        optimiser.step()


def build(name: str) -> tuple[torch.nn.Module, list[str], dict[str, Any]]:
    """The model, its tokens, and its config.yaml."""
    torch.manual_seed(0)
    width, heads, hidden, layers, extra = SHAPES[name]
    known = dict.fromkeys(unit for word in lexicon.BY_TEXT.values() for unit in units(word))
    tokens = ["<blank>", "<s>", "</s>", *known, *(f"word{n}" for n in range(extra)), "<unk>"]
    encoder = {
        "input_size": width,
        "output_size": width,
        "attention_heads": heads,
        "linear_units": hidden,
        "num_blocks": layers,
        "input_layer": "pe",
        "kernel_size": 11,
        "dropout_rate": 0.0,
    }
    own = {"punc_list": MARKS, "embed_unit": width, "att_unit": width}
    config = {"encoder": "SANMEncoder", "encoder_conf": encoder}
    model = tables.model_classes["CTTransformer"](**config, **own, vocab_size=len(tokens))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += torch.randn_like(parameter) * (0.1 if parameter.ndim == 1 else 0)
        model.decoder.bias[:2] = torch.tensor([-9, 0.8])
    if not extra:
        train(model, tokens)
    return model, tokens, config | {"model": "CTTransformer", "model_conf": own}


def export(name: str, folder: Path) -> None:
    model, tokens, _ = build(name)
    network.run_exporter(model, folder, int8=name == "punctuation", encoder="SANMEncoder")
    metadata = {
        "model_type": "ct_transformer",
        "tokens": "|".join(tokens),
        "punctuations": "|".join(MARKS),
        "vocab_size": str(len(tokens)),
        "unk_symbol": "<unk>",
    }
    graph = onnx.load(folder / "model.onnx")
    onnx.helper.set_model_props(graph, metadata)
    onnx.save(graph, folder / "model.onnx")
    (folder / "tokens.json").write_text(json.dumps(tokens, ensure_ascii=False), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parent", type=Path, help="the model gets a folder in this one")
    parser.add_argument("name", choices=SHAPES)
    arguments = parser.parse_args()
    export(arguments.name, arguments.parent / arguments.name)


if __name__ == "__main__":
    main()
