"""How a hotword would be spoken, where that is clear."""

import re
import unicodedata
from collections.abc import Iterator

from paraserve.text import english_numbers, mandarin_numbers
from paraserve.text.words import is_unspaced

# A longer number has several readings: 747, 2024.
_SHORT_NUMBER = re.compile(r"(?<![\d.,])(?:0|[1-9][0-9]?)(?![.,]?\d)")
_PLAIN_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "æ": "ae", "œ": "oe", "ı": "i"})
_ACCENTS = re.compile("(?<=[a-z])[\u0300-\u036f]+")


def spoken_forms(plain: str) -> Iterator[str]:
    """For text in lower case that a model cannot spell as it is written."""
    marked = unicodedata.normalize("NFD", plain.translate(_PLAIN_LETTERS))
    bare = unicodedata.normalize("NFC", _ACCENTS.sub("", marked))
    yield bare
    yield _SHORT_NUMBER.sub(lambda number: _mandarin(int(number[0])), bare)
    if not any(map(is_unspaced, bare)):
        yield _SHORT_NUMBER.sub(lambda n: f" {' '.join(english_numbers.spell(int(n[0])))} ", bare)


def _mandarin(value: int) -> str:
    return mandarin_numbers.spell(value).removeprefix("一" * (10 <= value < 20))
