"""Keeps rebuilt graphs and their verdict on disk. Any entry may be deleted at any time."""

import hashlib
import json
import os
import re
import shutil
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import filelock
import xxhash

from paraserve import audio, messages, models, runtime, text
from paraserve.errors import SetupError
from paraserve.messages.description import ModelDescription, ModelKind
from paraserve.messages.frames import LowFrameRate
from paraserve.settings import Precision

_VERDICT = "verdict.json"
_KEY = re.compile(r"[0-9a-f-]{32,33}")
# How long an entry stays after its last use. Two versions that start in turn each keep their own.
_SECONDS, _REPLACED_SECONDS = 30 * 86_400, 600
# Graphs and verdicts can depend on any code that `models` may import, so all of that is in the key.
_BUILDERS = models, runtime, audio, text, messages


@dataclass(frozen=True)
class Verdict:
    report: str
    """What was measured, or why the model could not be rebuilt."""
    family: str
    precision: Precision = Precision.FP32
    description: ModelDescription | None = None
    """None if the model could not be rebuilt."""
    stepped_up: bool = False
    """Whether a lower precision was tried, and failed."""


def entry_key(files: Iterable[Path], *settings: str, runtime_version: str) -> str:
    """What is built, and after a hyphen, by which code."""
    builders = sorted(file for each in _BUILDERS for file in Path(each.__path__[0]).rglob("*.py"))
    parts = [*map(_digest, files), *settings], [*map(_digest, builders), runtime_version]
    return "-".join(xxhash.xxh3_64_hexdigest(json.dumps(each).encode()) for each in parts)


def fetch(entry: Path, prepare: Callable[[Path], Verdict]) -> Verdict:
    """Returns the entry's verdict, after `prepare` has filled it if it is missing or damaged."""
    if verdict := _read(entry):
        with suppress(OSError):  # The cache may be read-only.
            os.utime(entry)
        return verdict
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(entry.with_suffix(".lock")):
            if verdict := _read(entry):
                return verdict
            shutil.rmtree(entry, ignore_errors=True)
            _remove_unused(entry)
            entry.mkdir()
            verdict = prepare(entry)
            record = {"verdict": asdict(verdict), "digests": _digests(entry)}
            (entry / _VERDICT).write_text(json.dumps(record))
            return verdict
    except OSError as error:
        raise SetupError(f"Cannot write the model cache ({error}); set --cache-dir.") from error


def _remove_unused(new: Path) -> None:
    """A running server keeps the files that it has open, so only a later start can miss them."""
    for entry in (each for each in new.parent.iterdir() if _KEY.fullmatch(each.name)):
        replaced = entry.name.partition("-")[0] == new.name.partition("-")[0]
        with suppress(OSError), filelock.FileLock(entry.with_suffix(".lock"), timeout=0):
            if time.time() - entry.stat().st_mtime > (_REPLACED_SECONDS if replaced else _SECONDS):
                shutil.rmtree(entry)


def _read(entry: Path) -> Verdict | None:
    try:
        record = json.loads((entry / _VERDICT).read_text())
        if record["digests"] != _digests(entry):
            return None
        fields = record["verdict"]
        if description := fields["description"]:
            description["frame_rate"] = LowFrameRate(**description["frame_rate"])
            description["kind"] = ModelKind(description["kind"])
            description = ModelDescription(**description)
        precision = Precision(fields["precision"])
        return Verdict(**fields | {"precision": precision, "description": description})
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _digests(entry: Path) -> dict[str, str]:
    return {path.name: _digest(path) for path in entry.glob("*.onnx*")}


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
