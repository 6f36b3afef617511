"""How common a word is in each European language. The lists are wordfreq's, held as hashes.

Frequencies are on the Zipf scale: 3 is once in a million words, and each step is a factor of ten.
"""

import re
import threading
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest

from paraserve import process
from paraserve.messages.arrays import Floats
from paraserve.text.languages import LANGUAGES

UNLISTED = frozenset({"et", "mt"})
"""wordfreq lacks these. Our own short lists can identify them, but cannot tell a word from none."""
ABSENT_ZIPF = 2
"""What a word counts as where a list lacks it."""
COLUMNS = {language: column for column, language in enumerate(LANGUAGES)}

# Rarer entries are mostly misspellings.
_RAREST_ZIPF = 1.48
_WORDFREQ_CODES = {"hr": "sh"}
_WORD = re.compile(r"[^\W\d_]+(?:'[^\W\d_]+)*")

_Group = tuple[int, float, Sequence[str]]
"""A language's column, a frequency, and the words that have it."""


class _Table:
    """Takes 11 bytes a word, a tenth of what a dictionary would."""

    def __init__(self, groups: Iterable[_Group]) -> None:
        hashes, columns, zipfs = [], [], []
        for column, zipf, words in groups:
            hashes.append(np.fromiter(map(_hash, words), np.uint64, len(words)))
            columns.append(np.full(len(words), column, np.uint8))
            zipfs.append(np.full(len(words), zipf, np.float16))
        order = np.concatenate(hashes).argsort(kind="stable")
        self._hashes = np.concatenate(hashes)[order]
        self.columns = np.concatenate(columns)[order]
        self.zipfs = np.concatenate(zipfs)[order]

    def rows(self, word: str) -> slice:
        """The lists hold "don't" whole. "L'eau" and "Sherburne's" go by their longest part."""
        key = np.uint64(_hash(word))
        first, end = self._hashes.searchsorted(key), self._hashes.searchsorted(key, "right")
        if first == end and "'" in word:
            return self.rows(max(reversed(word.split("'")), key=len))
        return slice(first, end)


_tables: dict[str, _Table] = {}
_loading = threading.Lock()
_COMMON = ""


def plain_words(text: str) -> list[str]:
    """As the lists write them."""
    return _WORD.findall(text.casefold().replace("’", "'"))


def common_zipfs(word: str) -> Floats:
    """A plain word's frequency in each of `COLUMNS`, by the lists of words with 3 or more."""
    table = _table(_COMMON)
    rows = table.rows(word)
    zipfs = np.full(len(COLUMNS), ABSENT_ZIPF, np.float32)
    zipfs[table.columns[rows]] = table.zipfs[rows]
    return zipfs


def full_zipf(word: str, language: str) -> float | None:
    """A plain word's frequency by the language's longest list. None if that lacks it."""
    table = _table(language)
    zipfs = table.zipfs[table.rows(_without_yo(word))]
    return float(zipfs[0]) if len(zipfs) else None


def are_loaded(languages: Iterable[str]) -> bool:
    return all(each in _tables for each in (_COMMON, *languages))


def load(languages: Iterable[str] = ()) -> None:
    """Reads the common words and these languages' full lists, which a look-up would wait for."""
    for each in (_COMMON, *languages):
        _table(each)


def _table(name: str) -> _Table:
    if name not in _tables:
        with _loading:
            if name not in _tables:
                _tables[name] = _Table(_full_list(name) if name else _common_lists())
                process.return_freed()
    return _tables[name]


def _common_lists() -> Iterator[_Group]:
    for language in LANGUAGES:
        yield from _read(language, "small")


def _full_list(language: str) -> Iterator[_Group]:
    for column, zipf, words in _read(language, "best"):
        if zipf >= _RAREST_ZIPF:
            yield column, zipf, [*map(_without_yo, words)] if language == "ru" else words


def _read(language: str, size: str) -> Iterator[_Group]:
    """The commonest words come first."""
    if language in UNLISTED:
        for zipf, text in _own_lists()[language].items():
            yield COLUMNS[language], float(zipf), text.split()
        return
    import wordfreq  # It is slow to import, and most models never need it.

    # Its other functions would keep every list in memory.
    file = wordfreq.available_languages(size)[_WORDFREQ_CODES.get(language, language)]
    for centibels, words in enumerate(wordfreq.read_cBpack(file)):
        yield COLUMNS[language], 9 - centibels / 100, words


@cache
def _own_lists() -> dict[str, dict[str, str]]:
    return tomllib.loads(Path(__file__).with_name("common_words.toml").read_text("utf-8"))


def _without_yo(word: str) -> str:
    """Russian may write either letter."""
    return word.replace("ё", "е")


def _hash(word: str) -> int:
    return xxh3_64_intdigest(word.encode())
