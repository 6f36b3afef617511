"""Reads a model's settings, wherever its layout keeps them."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from paraserve.errors import SetupError
from paraserve.messages.frames import LowFrameRate
from paraserve.models.fbank import MEL_BINS
from paraserve.models.features import FrontEnd

NOTHING = "null", "", "~", "[]"
"""The ways to leave a setting empty."""
_FIXED_SETTINGS = {
    "fs": "16000",
    "window": "hamming",
    "n_mels": "80",
    "frame_length": "25",
    "frame_shift": "10",
    "snip_edges": "true",
    "upsacle_samples": "true",
}


class ConfigFile:
    """FunASR's config.yaml. It can list every token and be slow to parse, so that happens once."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "config.yaml"

    @cached_property
    def settings(self) -> dict[str, Any]:
        """Empty in sherpa-onnx's layout, which has no such file."""
        if not self.path.exists():
            return {}
        with reading(self.path) as text:
            # Every value stays a string, so that tokens such as `no` and `007` keep their spelling.
            return dict(yaml.load(text, yaml.BaseLoader))

    def named_file(self, key: str, names: Collection[str]) -> Path | None:
        """The file that `key` points to, if it exists and has one of `names`.

        Training copies no side file into its output, but the config says where each one is.
        """
        path = Path(str(look_up(self.settings, key)))
        return path if path.name in names and path.is_file() else None


def look_up(config: Mapping[str, Any], key: str) -> Any:
    """`key` has a dot between its levels. None if it is left out."""
    found: Any = config
    for part in key.split("."):
        found = found.get(part) if isinstance(found, dict) else None
    return found


def require(
    path: Path, config: Mapping[str, Any], key: str, supported: Sequence[str], default: str = ""
) -> None:
    """Refuses a setting that our graphs do not build. The `default` is the first, unless given."""
    value = look_up(config, key)
    if value is None:
        value = default or supported[0]
    if str(value).lower() not in map(str.lower, supported):
        works = "none" if supported is NOTHING else " or ".join(supported)
        raise SetupError(f"{path} sets {key} to {value}; only {works} works.")


def find_cmvn(config: ConfigFile) -> Path:
    """The file of feature means and scales: beside the config, or else where that says."""
    beside = config.path.with_name("am.mvn")
    if beside.exists():
        return beside
    return config.named_file("frontend_conf.cmvn_file", [beside.name]) or beside


def read_json(path: Path) -> dict[str, Any]:
    with reading(path) as text:
        return dict(json.loads(text))


def read_front_end(config: ConfigFile, metadata: Mapping[str, str]) -> FrontEnd:
    if "neg_mean" in metadata:
        frame_rate = LowFrameRate(
            int(metadata["lfr_window_size"]), int(metadata["lfr_window_shift"])
        )
        vectors = (metadata[key].split(",") for key in ("neg_mean", "inv_stddev"))
        return FrontEnd(frame_rate, *(np.array(vector, np.float32) for vector in vectors))
    for key, supported in _FIXED_SETTINGS.items():
        require(config.path, config.settings, f"frontend_conf.{key}", [supported])
    settings = config.settings.get("frontend_conf") or {}
    frame_rate = LowFrameRate(
        int(settings.get("lfr_m", LowFrameRate.window)),
        int(settings.get("lfr_n", LowFrameRate.shift)),
    )
    width = frame_rate.window * MEL_BINS
    with reading(find_cmvn(config)) as text:
        found = re.findall(r"<(?:AddShift|Rescale)>[^[]*\[([^]]*)]", text)
        if [len(vector.split()) for vector in found] != [width] * 2:
            raise ValueError(f"expected {width} numbers for <AddShift> and <Rescale>")
        return FrontEnd(frame_rate, *(np.array(vector.split(), np.float32) for vector in found))


@contextmanager
def reading(path: Path) -> Iterator[str]:
    try:
        yield path.read_text(encoding="utf-8-sig")
    except (OSError, ValueError, TypeError, KeyError, yaml.YAMLError) as error:
        raise SetupError(
            f"Cannot read {path}: {error}. Copy it here, or download it again."
        ) from error
