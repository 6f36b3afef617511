"""Scores transcripts in several languages, counting digits and their words as equal."""

import re
import unicodedata
from collections.abc import Sequence

import wordfreq
from num2words import num2words

from paraserve.tools.eval import scoring
from paraserve.tools.eval.scoring import Errors

# Those of Parakeet's languages that wordfreq has. It lists Croatian as Serbo-Croatian.
LISTED = "en bg cs da de el es fi fr sh hu it lt lv nl pl pt ro ru sk sl sv uk".split()  # noqa: SIM905
# On the Zipf scale, 3 is once in a million words, and each step is a factor of ten.
COMMON_ZIPF, FOREIGN_LEAD_ZIPF = 3, 1


def words(text: str, language: str) -> list[str]:
    """Without accents, which the Spanish transcripts leave out."""

    def spoken(digits: re.Match[str]) -> str:
        number = digits[0]
        parts = [number] if len(number) <= 4 and number[0] != "0" else list(number)
        return " " + " ".join(num2words(int(part), lang=language) for part in parts) + " "

    return [*map(_without_accents, scoring.words(re.sub("[0-9]+", spoken, text)))]


def errors(said: Sequence[str], heard: Sequence[str], language: str) -> Errors:
    pairs = zip(said, heard, strict=True)
    return Errors.total([Errors.between(words(a, language), words(b, language)) for a, b in pairs])


def foreign_words(said: str, heard: str, language: str) -> list[str]:
    """Words that were not said, and are in another script or far commoner in another language."""
    expected = set(words(said, language))
    wrong = (
        word
        for word in scoring.words(heard)
        if word.isalpha() and _without_accents(word) not in expected
    )
    return [word for word in wrong if _is_foreign(word, language)]


def _is_foreign(word: str, language: str) -> bool:
    script = "CYRILLIC" if language == "ru" else "LATIN"
    if not all(unicodedata.name(letter).startswith(script) for letter in word):
        return True
    elsewhere = max(wordfreq.zipf_frequency(word, each, "small") for each in LISTED)
    here = wordfreq.zipf_frequency(word, language)
    return here < COMMON_ZIPF <= elsewhere and elsewhere - here >= FOREIGN_LEAD_ZIPF


def _without_accents(word: str) -> str:
    letters = unicodedata.normalize("NFD", word)
    return "".join(each for each in letters if not unicodedata.combining(each))
