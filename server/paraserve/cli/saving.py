"""Finds the recordings in folders, and keeps a transcript for each in a file of its own."""

import os
from collections import Counter
from pathlib import Path

from paraserve.audio.suffixes import AUDIO_SUFFIXES
from paraserve.errors import SetupError


def find_recordings(name: str) -> dict[str, Path]:
    """A file, or those in a folder at any depth, each with its path within the folder."""
    if name == "-" or not (name and (folder := Path(name)).is_dir()):
        return {name: Path("stdin" if name == "-" else Path(name).name or "unnamed")}
    paths = (path.relative_to(folder) for path in sorted(folder.rglob("*")) if path.is_file())
    inside = {
        str(folder / path): path
        for path in paths
        if path.suffix.lower() in AUDIO_SUFFIXES and not any(p.startswith(".") for p in path.parts)
    }
    return inside or {name: Path(folder.absolute().name or "root")}


def output_paths(recordings: dict[str, Path], folder: Path, suffix: str) -> dict[str, Path]:
    """`talk.mp3` becomes `talk.srt`, the name that players look for."""
    outputs = {name: folder / path.with_suffix(suffix) for name, path in recordings.items()}
    counts = Counter(str(path).casefold() for path in outputs.values())
    if clashing := [name for name, path in outputs.items() if counts[str(path).casefold()] > 1]:
        raise SetupError(
            f"{clashing[0]} and another recording would both be saved as {outputs[clashing[0]]};"
            " rename one."
        )
    return outputs


def save(path: Path, text: str) -> None:
    """The file appears whole or not at all, so one that exists is done."""
    partial = path.with_name(f".{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_text(text, "utf-8", errors="backslashreplace")
        partial.replace(path)
    except OSError as error:
        raise SetupError(f"Cannot write {path}: {error.strerror}.") from error
