"""Hotwords as people write them: a phrase, and after a colon or a tab, perhaps its weight."""

from collections.abc import Sequence
from pathlib import Path

from paraserve.errors import SetupError, quoted
from paraserve.types import Hotword

_BEFORE_A_WEIGHT = ":：\t"


def read_hotwords(given: Sequence[str], file: Path | None) -> tuple[Hotword, ...]:
    try:
        text = file.read_text("utf-8-sig") if file else ""
    except (OSError, UnicodeError) as error:
        raise SetupError(f"Cannot read {file} as UTF-8 text: {error}") from error
    if "\0" in text:
        raise SetupError(f"{file} is not UTF-8 text; save it as that.")
    return parse_hotwords([*given, *text.splitlines()])


def parse_hotwords(lines: Sequence[str]) -> tuple[Hotword, ...]:
    return tuple(
        _parse(line) for line in map(str.strip, lines) if line and not line.startswith("#")
    )


def _parse(line: str) -> Hotword:
    if (mark := max(map(line.rfind, _BEFORE_A_WEIGHT))) < 0:
        return Hotword(line)
    try:
        return Hotword(line[:mark].rstrip(f" {_BEFORE_A_WEIGHT}"), float(line[mark + 1 :]))
    except ValueError:
        raise SetupError(f"The weight in the hotword {quoted(line)} is not a number.") from None
