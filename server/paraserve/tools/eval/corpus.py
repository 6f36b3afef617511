"""Reads a test set: recordings and what was said in them."""

import csv
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from paraserve.audio.suffixes import AUDIO_SUFFIXES
from paraserve.errors import SetupError

_TEXT_COLUMNS = {"text", "transcript", "transcription", "sentence"}


@dataclass(frozen=True)
class Example:
    name: str
    audio: Path
    said: str


def read_test_set(path: Path, transcripts: Path | None = None) -> list[Example]:
    """`path` is a transcripts.tsv, its folder, a Kaldi folder, or audio for `transcripts`."""
    if transcripts:
        examples = _from_audio_folder(path, transcripts)
    elif path.name == "wav.scp" or (path / "wav.scp").exists():
        examples = _from_kaldi(path if path.is_dir() else path.parent)
    else:
        examples = _from_table(path / "transcripts.tsv" if path.is_dir() else path)
    if not examples:
        raise SetupError(f"{path} has no line that names a recording, then its text.")
    if missing := [example.audio for example in examples if not example.audio.is_file()]:
        raise SetupError(f"{len(missing)} of the recordings do not exist, such as {missing[0]}.")
    return examples


def _from_table(table: Path) -> list[Example]:
    examples: list[Example] = []
    column = width = 0
    for number, line in _lines(table):
        name, *cells = next(csv.reader([line], delimiter="\t", skipinitialspace=True))
        audio = table.parent / name.strip().replace("\\", "/")
        # Titles and column names, in whatever language, come first and name no audio file.
        names_audio = audio.is_file() or any(suffix in name.lower() for suffix in AUDIO_SUFFIXES)
        if not examples and not names_audio:
            named = (at for at, cell in enumerate(cells) if cell.strip().lower() in _TEXT_COLUMNS)
            column, width = next(named, 0), len(cells)
            continue
        width = width or len(cells)
        if len(cells) <= column or any(cell.strip() for cell in cells[width:]):
            raise SetupError(
                f"{table}, line {number}: expected a file name, one tab, and the text."
            )
        examples.append(Example(name.strip(), audio, cells[column]))
    if width > 1 and examples and not any(c.isalpha() for each in examples for c in each.said):
        raise SetupError(f"{table} has no words in column {column + 2}; head the right one `text`.")
    return examples


def _from_kaldi(folder: Path) -> list[Example]:
    if (folder / "segments").exists():
        raise SetupError(f"{folder} has a segments file; cut the recordings into utterances first.")
    locations, texts = _keyed(folder / "wav.scp"), _keyed(folder / "text")
    if unmatched := sorted(locations.keys() ^ texts.keys()):
        raise SetupError(f"{unmatched[0]} is in only one of wav.scp and text in {folder}.")
    examples = []
    for name, location in locations.items():
        if location.endswith("|"):
            raise SetupError(
                f"wav.scp gives a command for {name}; commands are never run. List files."
            )
        # Kaldi means paths from where its recipe runs; people often mean them from the list.
        audio = folder / location if (folder / location).is_file() else Path(location)
        examples.append(Example(name, audio, texts[name]))
    return examples


def _from_audio_folder(folder: Path, transcripts: Path) -> list[Example]:
    """Corpora such as AISHELL keep one list for all their parts, so it may name other files too."""
    files = defaultdict(list)
    for file in sorted(folder.rglob("*")):
        if file.suffix.lower() in AUDIO_SUFFIXES:
            files[file.stem].append(file)
    texts = _keyed(transcripts)
    if twins := [found for name, found in files.items() if name in texts and len(found) > 1]:
        raise SetupError(f"{twins[0][0]} and {twins[0][1]} have the same name in {transcripts}.")
    return [Example(name, found[0], texts[name]) for name, found in files.items() if name in texts]


def _keyed(path: Path) -> dict[str, str]:
    values: dict[str, str] = {}
    for number, line in _lines(path):
        key, *value = line.strip().split(maxsplit=1)
        if key in values:
            raise SetupError(f"{path}, line {number}: {key} is listed twice.")
        values[key] = "".join(value)
    return values


def _lines(path: Path) -> list[tuple[int, str]]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise SetupError(f"{path} is not UTF-8 ({error.reason}); save it as UTF-8.") from error
    except OSError as error:
        raise SetupError(
            f"Cannot read {path} ({error.strerror}). A test set is a transcripts.tsv, or a folder"
            " with wav.scp and text."
        ) from error
    return [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
