"""The scripts of Europe's languages, for holding a model that knows several to those asked for."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from enum import IntFlag, auto
from functools import reduce
from operator import or_

import numpy as np

from paraserve.messages.arrays import Array
from paraserve.text.words import is_spoken


class Script(IntFlag):
    LATIN = auto()
    CYRILLIC = auto()
    GREEK = auto()


_ALL = ~Script(0)
_IN_LATIN = "en cs da de es et fi fr hr hu it lt lv mt nl pl pt ro sk sl sv"
LANGUAGES = (
    dict.fromkeys(_IN_LATIN.split(), Script.LATIN)
    | dict.fromkeys(("bg", "ru", "uk"), Script.CYRILLIC)
    | {"el": Script.GREEK}
)


def of_languages(languages: Iterable[str]) -> Script:
    """All of them if no language is given."""
    return reduce(or_, (LANGUAGES.get(each, _ALL) for each in languages), Script(0)) or _ALL


def languages_in(vocabulary: Sequence[str]) -> list[str]:
    """None, unless the vocabulary has all the scripts."""
    return list(LANGUAGES) if reduce(or_, map(_of_token, vocabulary)) == _ALL else []


def allowed_tokens(vocabulary: Sequence[str]) -> Array:
    """For each combination of scripts, which tokens hold no letter of another."""
    used = np.array([_of_token(token) for token in vocabulary])
    allowed: Array = used & ~np.arange(_ALL + 1)[:, None] == 0
    return allowed


def _of_token(token: str) -> Script:
    letters = filter(str.isalpha, token if is_spoken(token) else "")
    names = (unicodedata.name(letter).partition(" ")[0] for letter in letters)
    return reduce(or_, (Script.__members__.get(name, Script(0)) for name in names), Script(0))


def language_codes(tags: Iterable[str]) -> tuple[str, ...]:
    """`zh` for `zh-CN`, each once."""
    codes = (re.split("[-_]", tag.strip().lower())[0] for tag in tags)
    return tuple(dict.fromkeys(filter(None, codes)))
