"""Error rates. Case, punctuation and full-width forms are not errors."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import jiwer
from rich.cells import cell_len, set_cell_size

from paraserve.text.words import is_unspaced

_STRAY_APOSTROPHE = re.compile(r"(?<!\w)'|'(?!\w)")


@dataclass(frozen=True)
class Errors:
    errors: int
    length: int

    @property
    def rate(self) -> float:
        return self.errors / max(self.length, 1)

    @classmethod
    def between(cls, said: Sequence[str], heard: Sequence[str]) -> Self:
        edits = jiwer.process_words(" ".join(said), " ".join(heard))
        return cls(edits.substitutions + edits.deletions + edits.insertions, len(said))

    @classmethod
    def total(cls, parts: Sequence[Self]) -> Self:
        return cls(sum(part.errors for part in parts), sum(part.length for part in parts))


def words(text: str) -> list[str]:
    """Each Chinese or Japanese character counts as a word."""

    def spaced(character: str) -> str:
        if character != "'" and unicodedata.category(character).startswith(("P", "C")):
            return " "
        return f" {character} " if is_unspaced(character) else character

    text = unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'")
    return "".join(map(spaced, _STRAY_APOSTROPHE.sub(" ", text))).split()


def word_errors(said: str, heard: str) -> Errors:
    return Errors.between(words(said), words(heard))


def character_errors(said: str, heard: str) -> Errors:
    return Errors.between("".join(words(said)), "".join(words(heard)))


def alignment(said: str, heard: str) -> tuple[str, str, str]:
    """Three lines that line up on a terminal: what was said, what was heard, and the edits."""
    reference, hypothesis = words(said), words(heard)
    columns = []
    for chunk in jiwer.process_words(" ".join(reference), " ".join(hypothesis)).alignments[0]:
        above = reference[chunk.ref_start_idx : chunk.ref_end_idx]
        below = hypothesis[chunk.hyp_start_idx : chunk.hyp_end_idx]
        mark = "" if chunk.type == "equal" else chunk.type[0].upper()
        for pair in zip(above or ["*"] * len(below), below or ["*"] * len(above), strict=True):
            columns.append(
                [set_cell_size(cell, max(map(cell_len, pair))) for cell in (*pair, mark)]
            )
    top, middle, bottom = (" ".join(column[row] for column in columns).rstrip() for row in range(3))
    return top, middle, bottom
