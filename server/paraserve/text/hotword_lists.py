"""Hotwords as people write them: a phrase, and after a colon or a tab, perhaps its weight."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

from paraserve.errors import SetupError, quoted
from paraserve.text.hotwords import HEAVIEST
from paraserve.types import Hotword

USUAL_BOOST = 20
"""Riva's and FunASR's users write about this much for our weight of 1."""
_BEFORE_A_WEIGHT = ":：\t"
_CSV_WEIGHT = re.compile(r"[,;] ?(\d(\.\d+)?|) *$")
_FUNASR_LINE = re.compile(rf"([^{_BEFORE_A_WEIGHT}]+) (\d+)")


def boosted(phrase: str, boost: float) -> Hotword:
    return Hotword(phrase, min(boost / USUAL_BOOST, HEAVIEST) if boost else 1)


def read_hotwords(given: Sequence[str], file: Path | None) -> tuple[Hotword, ...]:
    try:
        text = file.read_text("utf-8-sig") if file else ""
    except (OSError, UnicodeError) as error:
        raise SetupError(f"Cannot read {file} as UTF-8 text: {error}") from error
    if "\0" in text:
        raise SetupError(f"{file} is not UTF-8 text; save it as that.")
    lines = _entries([*map(_with_tabs, text.splitlines())])
    # In FunASR's files, every line ends with a boost. In others, a number is part of its phrase.
    if len(found := [*filter(None, map(_FUNASR_LINE.fullmatch, lines))]) == len(lines):
        return (*parse_hotwords(given), *(boosted(each[1].strip(), int(each[2])) for each in found))
    return parse_hotwords([*given, *lines])


def parse_hotwords(lines: Sequence[str]) -> tuple[Hotword, ...]:
    return tuple(map(_parse, _entries(lines)))


def _entries(lines: Sequence[str]) -> list[str]:
    return [line for line in map(str.strip, lines) if line and not line.startswith("#")]


def _with_tabs(line: str) -> str:
    """A spreadsheet's cells, with tabs between them."""
    if not line.startswith('"'):
        return _CSV_WEIGHT.sub(r"\t\1", line)
    delimiter = next((each for each in ",;" if f'"{each}' in line), "\t")
    return "\t".join(next(csv.reader([line], delimiter=delimiter)))


def _parse(line: str) -> Hotword:
    if (mark := max(map(line.rfind, _BEFORE_A_WEIGHT))) < 0:
        return Hotword(line)
    try:
        return Hotword(line[:mark].rstrip(f" {_BEFORE_A_WEIGHT}"), float(line[mark + 1 :]))
    except ValueError:
        raise SetupError(f"The weight in the hotword {quoted(line)} is not a number.") from None
