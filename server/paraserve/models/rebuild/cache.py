"""Keeps rebuilt graphs and their verdict on disk. Any entry may be deleted at any time."""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

import filelock
import xxhash

from paraserve import audio, messages, models, runtime, text
from paraserve.errors import SetupError
from paraserve.messages.description import ModelDescription
from paraserve.messages.frames import LowFrameRate
from paraserve.settings import Precision

_VERDICT = "verdict.json"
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


def entry_key(files: Iterable[Path], *settings: str) -> str:
    builders = sorted(file for each in _BUILDERS for file in Path(each.__path__[0]).rglob("*.py"))
    return xxhash.xxh3_128_hexdigest(
        json.dumps([*map(_digest, [*files, *builders]), *settings]).encode()
    )


def fetch(entry: Path, prepare: Callable[[Path], Verdict]) -> Verdict:
    """Returns the entry's verdict, after `prepare` has filled it if it is missing or damaged."""
    if verdict := _read(entry):
        return verdict
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(entry.with_suffix(".lock")):
            if verdict := _read(entry):
                return verdict
            shutil.rmtree(entry, ignore_errors=True)
            entry.mkdir()
            verdict = prepare(entry)
            record = {"verdict": asdict(verdict), "digests": _digests(entry)}
            (entry / _VERDICT).write_text(json.dumps(record))
            return verdict
    except OSError as error:
        raise SetupError(f"Cannot write the model cache ({error}); set --cache-dir.") from error


def _read(entry: Path) -> Verdict | None:
    try:
        record = json.loads((entry / _VERDICT).read_text())
        if record["digests"] != _digests(entry):
            return None
        fields = record["verdict"]
        if description := fields["description"]:
            description = ModelDescription(
                **description | {"frame_rate": LowFrameRate(**description["frame_rate"])}
            )
        precision = Precision(fields["precision"])
        return Verdict(**fields | {"precision": precision, "description": description})
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _digests(entry: Path) -> dict[str, str]:
    return {path.name: _digest(path) for path in entry.glob("*.onnx*")}


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
