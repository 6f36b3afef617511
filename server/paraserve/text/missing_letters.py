"""Parakeet's vocabulary lacks Russian ё and Greek final ς, so it gives its unknown token there."""

import re
from collections.abc import Sequence

from paraserve.text import word_tables

UNKNOWN_TOKEN = "<unk>"
GAP = "\x1a"
"""Stands for the unknown token inside a word. It is ASCII's substitute character."""

_RUSSIAN = "[а-яА-ЯёЁ]"
_INNER_YO = re.compile(f"(?<={_RUSSIAN}){GAP}(?={_RUSSIAN})")
_OUTER_YO = re.compile(f"{_RUSSIAN}+{GAP}|{GAP}{_RUSSIAN}+")
# Greek words have ς only at their end, and there all but a few loans have a vowel before it.
_FINAL_SIGMA = re.compile(f"(?<=[αεηιουωάέήίόύώϊϋΩΆΈΉΌ]){GAP}(?!\\w)")


def has_gaps(vocabulary: Sequence[str]) -> bool:
    """Whether it has the letters around those two, but not the two themselves."""
    tokens = set(vocabulary)
    return {UNKNOWN_TOKEN, "ж", "λ"} <= tokens and not {"ё", "ς"} <= tokens


def fill_gaps(word: str) -> str:
    """A gap that is neither letter is a stray token, and is dropped."""
    if GAP not in word:
        return word
    word = re.sub(f"{GAP}+", GAP, word)
    word = _FINAL_SIGMA.sub("ς", word)
    word = _INNER_YO.sub("ё", word)
    word = _OUTER_YO.sub(_with_yo_if_listed, word)
    return word.replace(GAP, "")


def with_gaps(plain: str) -> set[str]:
    """Each way that the model may write a phrase in folded case, in which ς has become σ."""
    plain = re.sub(r"σ\b", GAP, plain)
    return {plain, plain.replace("ё", GAP), plain.replace("ё", "е")}


def _with_yo_if_listed(match: re.Match[str]) -> str:
    word = match[0].replace(GAP, "ё")
    zipf = word_tables.common_zipfs(word.casefold())[word_tables.COLUMNS["ru"]]
    return word if zipf > word_tables.ABSENT_ZIPF else match[0]
