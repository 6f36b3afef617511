"""Hotwords as people write them: a phrase, and after a colon or a tab, perhaps its weight."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from paraserve.errors import SetupError, quoted
from paraserve.text.hotwords import HEAVIEST
from paraserve.types import Hotword

USUAL_BOOST = 20
"""Riva's and FunASR's users write about this much for our weight of 1."""
_BEFORE_A_WEIGHT = ":：\t"
_NUMBER = r"\d+(?:[.,．]\d+)?(?:[eE][-+]?\d+)?"
_MARKED_WEIGHT = re.compile(rf'[{_BEFORE_A_WEIGHT}] *"?{_NUMBER}"?$')
# A weight in a spreadsheet's last cell. A comma may also belong to the phrase.
_CSV_WEIGHT = re.compile(
    rf"""(?P<separator>
        ;[ ]*
        | ,[ ]*(?=")  # Before a quoted cell.
        | ,[ ]*(?=\d(?:[.．]|$))  # Before one digit, so not in "July 4, 1776".
        | (?<!\d),  # After a word, so not in "10,000".
    )"?(?P<number>{_NUMBER})"?$""",
    re.VERBOSE,
)
# "Apollo 1,5" may be Apollo at 1.5, or Apollo 1 at 5.
_TWO_READINGS = re.compile(r"(?: \d,\d|,\d,\d+)$")
# Excel's note of its separator, or the names of the columns.
_HEADING = re.compile(r'sep=.?|.*[,;\t] *"?(weight|boost|权重)["\t,;]*', re.IGNORECASE)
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
    lines = _entries(_with_tabs(_entries(text.splitlines())))
    # In FunASR's files, every line ends with a boost. In others, a number is part of its phrase.
    if len(found := [*filter(None, map(_FUNASR_LINE.fullmatch, lines))]) == len(lines):
        return (*parse_hotwords(given), *(boosted(each[1].strip(), int(each[2])) for each in found))
    return parse_hotwords([*given, *lines])


def parse_hotwords(lines: Sequence[str]) -> tuple[Hotword, ...]:
    return tuple(map(_parse, _entries(lines)))


def _entries(lines: Sequence[str]) -> list[str]:
    return [line for line in map(str.strip, lines) if line and not line.startswith("#")]


def _with_tabs(lines: list[str]) -> list[str]:
    """A spreadsheet's rows, with a tab before each weight."""
    rows = [*itertools.dropwhile(_HEADING.fullmatch, lines)]
    weights = filter(None, (_CSV_WEIGHT.search(row) for row in rows if not _is_ambiguous(row)))
    separators = Counter(weight["separator"][0] for weight in weights)
    for row in filter(_is_ambiguous, rows):
        if row.count(",") > 1 or not separators[","]:
            raise SetupError(
                f"The last comma in the hotword {quoted(row)} may be a decimal one. Write its"
                " weight after a colon, as in PHRASE:1.5."
            )
    usual = next((each for each in ",;" if separators[each] > len(rows) / 2), "")
    return [_row_with_tab(row, usual) for row in rows]


def _is_ambiguous(row: str) -> bool:
    has_other_separator = any(mark in row for mark in f";{_BEFORE_A_WEIGHT}")
    return bool(_TWO_READINGS.search(row)) and not has_other_separator


def _row_with_tab(row: str, usual_separator: str) -> str:
    filled = row.rstrip(",; ")
    if row.startswith('"'):
        delimiter = next((each for each in ",;" if f'"{each}' in row), "\t")
        return "\t".join(next(csv.reader([filled], delimiter=delimiter)))
    if _MARKED_WEIGHT.search(filled):
        return filled
    if weight := _CSV_WEIGHT.search(filled):
        return f"{filled[: weight.start()]}\t{weight['number']}"
    if usual_separator and usual_separator in row and filled == row:
        # Most rows end with a weight, so this one's last cell is a weight too, if a wrong one.
        phrase, _, last = row.rpartition(usual_separator)
        if not re.fullmatch(_NUMBER, last.strip(' "')):
            raise SetupError(
                f"The weight in the hotword {quoted(row)} is not a number. If that is all one"
                " phrase, put it in double quotes."
            )
        return f"{phrase}\t{last}"
    return filled


def _parse(line: str) -> Hotword:
    if (mark := max(map(line.rfind, _BEFORE_A_WEIGHT))) < 0:
        return Hotword(line)
    weight = line[mark + 1 :].strip(' "').replace(",", ".").replace("．", ".")
    try:
        return Hotword(line[:mark].rstrip(f" {_BEFORE_A_WEIGHT}"), float(weight))
    except ValueError:
        raise SetupError(f"The weight in the hotword {quoted(line)} is not a number.") from None
