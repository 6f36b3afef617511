"""Reads a test set: recordings and what was said in them."""

import csv
import itertools
import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from paraserve.audio.folders import visible_files
from paraserve.audio.suffixes import AUDIO_SUFFIXES
from paraserve.errors import SetupError

log = logging.getLogger(__name__)

_TEXT_COLUMNS = {"text", "transcript", "transcription", "sentence"}
# Enough to get past any titles, when looking for the column of files.
_SAMPLE_ROWS = 50
_SUFFIXES = sorted(AUDIO_SUFFIXES | {suffix.upper() for suffix in AUDIO_SUFFIXES})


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
        raise SetupError(
            f"{transcripts or path} has no line that names a recording, then its text."
        )
    if missing := [example.audio for example in examples if not os.path.isfile(example.audio)]:
        raise SetupError(f"{len(missing)} of the recordings do not exist, such as {missing[0]}.")
    return examples


def _from_table(table: Path) -> list[Example]:
    rows = [(number, _cells(line)) for number, line in _lines(table)]
    file_column = _file_column(table.parent, [cells for _, cells in rows[:_SAMPLE_ROWS]])
    examples: list[Example] = []
    text_column: int | None = None
    width = 0
    for number, cells in rows:
        name = cells[file_column].strip('"') if file_column < len(cells) else ""
        found = _recordings(table.parent, name)
        headed = [at for at, cell in enumerate(cells) if cell.lower() in _TEXT_COLUMNS]
        # Titles and column names, in whatever language, come first and name no audio file.
        if not (examples or _has_suffix(name)) and (headed or not found):
            text_column = headed[0] if headed else None
            width = len(cells) if len(cells) > 1 else 0
            if text_column is None:
                log.warning("%s, line %d names no recording; taken for a heading.", table, number)
            continue
        width = width or max(len(cells), 2)
        if text_column is None:
            text_column = file_column + 1 if file_column + 1 < width else file_column - 1
        if not name or len(cells) <= text_column or any(cells[width:]):
            raise SetupError(
                f"{table}, line {number}: expected a file name, one tab, and the text."
            )
        if len(found) > 1:
            raise SetupError(f"{table}, line {number}: {name} may be {found[0]} or {found[1]}.")
        examples.append(
            Example(name, found[0] if found else table.parent / name, cells[text_column])
        )
    could_be_another = width > 2 or file_column > 0
    has_words = any(c.isalpha() for each in examples for c in each.said)
    if examples and could_be_another and not has_words:
        assert text_column is not None
        raise SetupError(
            f"{table} has no words in column {text_column + 1}; head the right one `text`."
        )
    return examples


def _cells(line: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter="\t", skipinitialspace=True, strict=True))
    except csv.Error:
        cells = line.split("\t")  # Its quotes are part of the text, as in Common Voice.
    return [cell.strip() for cell in cells]


def _file_column(folder: Path, rows: list[list[str]]) -> int:
    def evidence(names: tuple[str, ...]) -> tuple[bool, int, int]:
        """Suffixes count for more, since row numbers or texts may match files such as 1.wav."""
        existing = [name for name in names if _recordings(folder, name)]
        return bool(existing), len([name for name in names if _has_suffix(name)]), len(existing)

    columns = [*map(evidence, itertools.zip_longest(*rows, fillvalue=""))]
    return columns.index(max(columns)) if columns else 0


def _recordings(folder: Path, name: str) -> list[Path]:
    """The files that a name may mean, with or without its suffix. Common Voice's are in clips/."""
    if not name:
        return []
    paths = [place / name.replace("\\", "/") for place in (folder, folder / "clips")]
    # Unlike Path.is_file, os.path.isfile takes a cell that is too long to be a name.
    if exact := [*filter(os.path.isfile, paths)]:
        return exact[:1]
    guesses = (f"{path}{suffix}" for path in paths for suffix in _SUFFIXES)
    found = [Path(guess) for guess in guesses if os.path.isfile(guess)]
    # On a disk that ignores case, a.wav and a.WAV are one file.
    return found[:1] + [other for other in found if not other.samefile(found[0])]


def _has_suffix(name: str) -> bool:
    return any(suffix in name.lower() for suffix in AUDIO_SUFFIXES)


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
    files = [file for file in visible_files(folder) if file.suffix.lower() in AUDIO_SUFFIXES]
    by_name = defaultdict(list)
    for file in files:
        inside = file.relative_to(folder)
        for name in {file.name, file.stem, inside.as_posix(), inside.with_suffix("").as_posix()}:
            by_name[name].append(file)
    longest = max(map(len, by_name), default=0)
    examples: dict[Path, Example] = {}
    for number, line in _lines(transcripts):
        readings = [each for each in _readings(line, longest) if each[0] in by_name]
        if not readings:
            continue
        name, said = readings[-1]
        end_is_marked = "\t" in line or line.startswith('"') or _has_suffix(name)
        if len(readings) > 1 and not end_is_marked:
            raise SetupError(
                f"{transcripts}, line {number} may name {readings[0][0]} or {name}; put a tab"
                " between the name and the text."
            )
        file, *twins = by_name[name]
        if twins:
            raise SetupError(f"{file} and {twins[0]} have the same name in {transcripts}.")
        if file in examples:
            raise SetupError(f"{transcripts}, line {number}: {name} is listed twice.")
        examples[file] = Example(name, file, said)
    unnamed = [file for file in files if file not in examples]
    if examples and unnamed:
        log.warning(
            "Leaving out %d of %d recordings that %s does not name, such as %s.",
            len(unnamed),
            len(files),
            transcripts,
            unnamed[0],
        )
    return [examples[file] for file in files if file in examples]


def _readings(line: str, longest_name: int) -> Iterator[tuple[str, str]]:
    """Each way to read a line as a name and a text, since a name may hold spaces but no tab."""
    line = line.strip()
    for gap in re.finditer(r"\s+|$", line):
        name = line[: gap.start()].strip('"').replace("\\", "/")
        if len(name) > longest_name:
            return
        yield name, line[gap.end() :]
        if "\t" in gap[0]:
            return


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
