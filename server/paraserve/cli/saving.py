"""Finds the recordings in folders, and keeps a transcript for each in a file of its own."""

import hashlib
import itertools
import os
from collections import Counter
from contextlib import suppress
from pathlib import Path

import xxhash

from paraserve.audio.folders import visible_files
from paraserve.audio.suffixes import AUDIO_SUFFIXES
from paraserve.cli import console
from paraserve.errors import SetupError

# What often lies beside recordings, and is not worth a word when it is passed over.
_NOT_SOUND = {".txt", ".tsv", ".csv", ".json", ".srt", ".vtt", ".md", ".old", ".jpg", ".png"}
_NAMED = 5


def find_recordings(name: str) -> dict[str, Path]:
    """A file, or those in a folder at any depth, each with its path within the folder."""
    if name == "-" or not (name and (folder := Path(name)).is_dir()):
        return {name: Path("stdin" if name == "-" else Path(name).name or "unnamed")}
    visible = [path.relative_to(folder) for path in visible_files(folder)]
    if others := [str(p) for p in visible if p.suffix.lower() not in AUDIO_SUFFIXES | _NOT_SOUND]:
        named = ", ".join(others[:_NAMED]) + ", ..." * (len(others) > _NAMED)
        console.report(
            f"Skipping {len(others)} in {folder} with no suffix of audio or video: {named}"
        )
    inside = {str(folder / path): path for path in visible if path.suffix.lower() in AUDIO_SUFFIXES}
    return inside or {name: Path(folder.absolute().name or "root")}


def output_paths(recordings: dict[str, Path], folder: Path, suffix: str) -> dict[str, Path]:
    """`talk.mp3` becomes `talk.srt`, the name that players look for."""
    return {name: folder / path.with_suffix(suffix) for name, path in recordings.items()}


def clashes(outputs: dict[str, Path]) -> dict[str, Path]:
    """Those that share their path with another, at least on a disk that ignores case."""
    counts = Counter(str(path).casefold() for path in outputs.values())
    return {name: path for name, path in outputs.items() if counts[str(path).casefold()] > 1}


def fingerprint(recording: str) -> str:
    """Empty for what cannot be read twice, such as a pipe."""
    if recording != "-" and os.path.isfile(recording):
        with suppress(OSError), open(recording, "rb") as file:
            return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
    return ""


def is_done(recording: str, output: Path) -> bool:
    if not output.exists():
        return False
    if (record := _record_of(output)).exists():
        return record.read_text("ascii", "replace").strip() == (fingerprint(recording) or None)
    # The transcript came from elsewhere, so only its age can tell.
    return os.path.isfile(recording) and os.stat(recording).st_mtime <= output.stat().st_mtime


def save(output: Path, text: str, source: str, *, whole: bool) -> Path:
    """`source` is the recording's fingerprint. Gives the file that was written."""
    partial = output.with_suffix(f".partial{output.suffix}")
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        if not whole:
            return _write(partial, text)
        if output.exists():  # It may have been corrected by hand.
            spare = (output.with_name(f"{output.name}.{n}.old") for n in itertools.count(1))
            output.rename(next(path for path in spare if not path.exists()))
        _write(_record_of(output), f"{source}\n")
        partial.unlink(missing_ok=True)
        return _write(output, text)
    except OSError as error:
        raise SetupError(f"Cannot write {output}: {error.strerror}.") from error


def _record_of(output: Path) -> Path:
    return output.with_name(f".{output.name}.source")


def _write(path: Path, text: str) -> Path:
    """The file appears whole or not at all."""
    unfinished = path.with_name(f".{os.getpid()}.unfinished")
    unfinished.write_text(text, "utf-8", errors="backslashreplace")
    return unfinished.replace(path)
