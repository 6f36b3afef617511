"""Reads the vocabulary and the front end's settings, wherever the layout keeps them."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from paraserve.errors import SetupError
from paraserve.features import FrontEnd, Stacking
from paraserve.text.words import WORD_START

_FIXED_SETTINGS = {
    "fs": 16000,
    "window": "hamming",
    "n_mels": 80,
    "frame_length": 25,
    "frame_shift": 10,
}


def read_config(folder: Path) -> dict[str, Any]:
    """FunASR's config.yaml; empty in sherpa-onnx's layout."""
    path = folder / "config.yaml"
    if not path.exists():
        return {}
    with _reading(path) as text:
        # Every value stays a string, so that tokens such as `no` and `007` keep their spelling.
        return dict(yaml.load(text, yaml.BaseLoader))


def read_json(path: Path) -> dict[str, Any]:
    with _reading(path) as text:
        return dict(json.loads(text))


def languages_of(vocabulary: Sequence[str]) -> list[str]:
    """A guess, for a model that is not in the catalogue: the scripts in it, commonest first."""
    initials = [token.lstrip(WORD_START)[:1] for token in vocabulary]
    counts = {
        "zh": sum("\u4e00" <= initial <= "\u9fff" for initial in initials),
        "en": sum(initial.isascii() and initial.isalpha() for initial in initials),
    }
    return sorted(filter(counts.get, counts), key=counts.__getitem__, reverse=True)


def read_vocabulary(folder: Path) -> list[str]:
    if (folder / "tokens.txt").exists():
        with _reading(folder / "tokens.txt") as text:
            return _parse_token_lines([line for line in text.split("\n") if line.strip(" \t")])
    if (folder / "tokens.json").exists():
        with _reading(folder / "tokens.json") as text:
            return [str(token) for token in json.loads(text)]
    if (folder / "vocab.json").exists():
        ids = read_json(folder / "vocab.json")
        return [WORD_START if token == "|" else token for token in sorted(ids, key=ids.__getitem__)]
    if isinstance(tokens := read_config(folder).get("token_list"), list):
        return [str(token) for token in tokens]
    raise SetupError(f"{folder} has no vocabulary: it needs tokens.txt or tokens.json.")


def read_front_end(folder: Path, metadata: Mapping[str, str]) -> FrontEnd:
    if "neg_mean" in metadata:
        stacking = Stacking(int(metadata["lfr_window_size"]), int(metadata["lfr_window_shift"]))
        vectors = (metadata[key].split(",") for key in ("neg_mean", "inv_stddev"))
        return FrontEnd(stacking, *(np.array(vector, np.float32) for vector in vectors))
    settings = read_config(folder).get("frontend_conf") or {}
    for key, supported in _FIXED_SETTINGS.items():
        if settings.get(key, str(supported)) != str(supported):
            raise SetupError(
                f"{folder / 'config.yaml'} sets {key} to {settings[key]}; only {supported} works."
            )
    stacking = Stacking(
        int(settings.get("lfr_m", Stacking.window)), int(settings.get("lfr_n", Stacking.shift))
    )
    with _reading(folder / "am.mvn") as text:
        found = re.findall(r"<(?:AddShift|Rescale)>[^[]*\[([^]]*)]", text)
        if [len(vector.split()) for vector in found] != [stacking.width] * 2:
            raise ValueError(f"expected {stacking.width} numbers for <AddShift> and <Rescale>")
        return FrontEnd(stacking, *(np.array(vector.split(), np.float32) for vector in found))


def _parse_token_lines(lines: list[str]) -> list[str]:
    """Lines are `token id`, where a lone id is the space; older files hold bare tokens."""
    fields = [re.split(r"[ \t]+", line.strip(" \t")) for line in lines]
    if all(len(each) == 1 for each in fields):
        return [token for (token,) in fields]
    tokens = {int(index): " ".join(token) or " " for *token, index in fields}
    if missing := set(range(len(fields))) - tokens.keys():
        raise ValueError(f"no token has the id {min(missing)}")
    return [tokens[index] for index in range(len(tokens))]


@contextmanager
def _reading(path: Path) -> Iterator[str]:
    try:
        yield path.read_text(encoding="utf-8-sig")
    except (OSError, ValueError, TypeError, yaml.YAMLError) as error:
        raise SetupError(f"Cannot read {path}: {error}. Download it again.") from error
