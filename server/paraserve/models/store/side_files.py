"""Reads a model's settings, wherever its layout keeps them."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from paraserve.errors import SetupError
from paraserve.messages.frames import LowFrameRate
from paraserve.models.fbank import MEL_BINS
from paraserve.models.features import FrontEnd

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
    with reading(path) as text:
        return parse_config(text)


def parse_config(text: str) -> dict[str, Any]:
    # Every value stays a string, so that tokens such as `no` and `007` keep their spelling.
    return dict(yaml.load(text, yaml.BaseLoader))


def read_json(path: Path) -> dict[str, Any]:
    with reading(path) as text:
        return dict(json.loads(text))


def read_front_end(folder: Path, metadata: Mapping[str, str]) -> FrontEnd:
    if "neg_mean" in metadata:
        frame_rate = LowFrameRate(
            int(metadata["lfr_window_size"]), int(metadata["lfr_window_shift"])
        )
        vectors = (metadata[key].split(",") for key in ("neg_mean", "inv_stddev"))
        return FrontEnd(frame_rate, *(np.array(vector, np.float32) for vector in vectors))
    settings = read_config(folder).get("frontend_conf") or {}
    for key, supported in _FIXED_SETTINGS.items():
        if settings.get(key, str(supported)) != str(supported):
            raise SetupError(
                f"{folder / 'config.yaml'} sets {key} to {settings[key]}; only {supported} works."
            )
    frame_rate = LowFrameRate(
        int(settings.get("lfr_m", LowFrameRate.window)),
        int(settings.get("lfr_n", LowFrameRate.shift)),
    )
    width = frame_rate.window * MEL_BINS
    with reading(folder / "am.mvn") as text:
        found = re.findall(r"<(?:AddShift|Rescale)>[^[]*\[([^]]*)]", text)
        if [len(vector.split()) for vector in found] != [width] * 2:
            raise ValueError(f"expected {width} numbers for <AddShift> and <Rescale>")
        return FrontEnd(frame_rate, *(np.array(vector.split(), np.float32) for vector in found))


@contextmanager
def reading(path: Path) -> Iterator[str]:
    try:
        yield path.read_text(encoding="utf-8-sig")
    except (OSError, ValueError, TypeError, KeyError, yaml.YAMLError) as error:
        raise SetupError(f"Cannot read {path}: {error}. Download it again.") from error
