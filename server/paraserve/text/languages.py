"""Language codes, and the scripts of the European languages that Parakeet knows."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

from paraserve.types import Segment

LATIN, CYRILLIC, GREEK = SCRIPTS = "LATIN", "CYRILLIC", "GREEK"
_IN_LATIN = "en cs da de es et fi fr hr hu it lt lv mt nl pl pt ro sk sl sv"
LANGUAGES = (
    dict.fromkeys(_IN_LATIN.split(), LATIN)
    | dict.fromkeys(("bg", "ru", "uk"), CYRILLIC)
    | {"el": GREEK}
)
"""Each with its script."""


def language_codes(tags: Iterable[str]) -> tuple[str, ...]:
    """`zh` for `zh-CN`, each once."""
    codes = (re.split("[-_]", tag.strip().lower())[0] for tag in tags)
    return tuple(dict.fromkeys(filter(None, codes)))


def languages_in(vocabulary: Sequence[str]) -> list[str]:
    """None, unless the vocabulary has all the scripts."""
    return list(LANGUAGES) if scripts_of("".join(vocabulary)).issuperset(SCRIPTS) else []


def scripts_of(text: str) -> set[str]:
    return {script_of(character) for character in set(text) if character.isalpha()}


def spoken_languages(segments: Iterable[Segment]) -> list[str]:
    """The one that is spoken for longest comes first."""
    seconds: dict[str, float] = defaultdict(float)
    for each in segments:
        if each.language:
            seconds[each.language] += each.end_seconds - each.start_seconds
    return sorted(seconds, key=seconds.__getitem__, reverse=True)


def main_language(segments: Iterable[Segment]) -> str:
    return next(iter(spoken_languages(segments)), "")


@lru_cache(1024)
def script_of(letter: str) -> str:
    return unicodedata.name(letter, "").partition(" ")[0]
