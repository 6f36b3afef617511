"""Tells a text's language from its words. What a caller said to expect plays no part."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from paraserve.messages.arrays import Floats
from paraserve.text import word_tables
from paraserve.text.languages import LANGUAGES, scripts_of
from paraserve.text.word_tables import COLUMNS

# A language's score is the sum of the words' Zipf frequencies in it, so a lead of 1 makes the text
# ten times as likely.
_LEAD_TO_NAME = 0.3
_LEAD_TO_NAME_ONE_WORD = 1
_LEAD_TO_BE_SURE = 3
_WORDS_TO_BE_SURE = 4
_LEAD_TO_LEAVE_THE_USUAL = 3
# Even a word that no list has speaks against the languages of other scripts.
_OTHER_SCRIPT_ZIPF = 2
_REMEMBERED_WORDS = 8192
_HAN = re.compile("[\u3400-\u9fff]")
_LATIN_WORD = re.compile("[a-zA-Z']+")


class Finding(NamedTuple):
    language: str
    """Empty if the text does not tell."""
    is_sure: bool = False


def identify(text: str, candidates: Sequence[str], usual: str = "") -> Finding:
    """`usual` was found in the speech around it, and stays unless the text speaks against that."""
    if len(candidates) == 1:
        return Finding(candidates[0])
    if set(candidates) == {"zh", "en"}:
        return Finding(_mandarin_or_english(text))
    if are_european(candidates):
        return _by_words(word_tables.plain_words(text), candidates, usual)
    return Finding("")


def are_european(candidates: Sequence[str]) -> bool:
    """Whether it takes the word tables to tell them apart."""
    return len(candidates) > 1 and all(each in LANGUAGES for each in candidates)


def _mandarin_or_english(text: str) -> str:
    """Mandarin often takes in English words, and English seldom Mandarin ones."""
    characters, words = len(_HAN.findall(text)), len(_LATIN_WORD.findall(text))
    if not characters and not words:
        return ""
    return "zh" if characters >= words else "en"


def _by_words(words: Sequence[str], candidates: Sequence[str], usual: str) -> Finding:
    totals = np.zeros(len(COLUMNS), np.float32)
    for word in dict.fromkeys(words):
        totals += _evidence(word)
    by_column = totals.tolist()
    scores = {language: by_column[COLUMNS[language]] for language in candidates}
    best, second = sorted(scores, key=scores.__getitem__, reverse=True)[:2]
    lead = scores[best] - scores[second]
    if lead >= _LEAD_TO_BE_SURE and len(words) >= _WORDS_TO_BE_SURE:
        return Finding(best, is_sure=True)
    if usual in scores and scores[best] - scores[usual] < _LEAD_TO_LEAVE_THE_USUAL:
        return Finding(usual)
    needed = _LEAD_TO_NAME if len(words) > 1 else _LEAD_TO_NAME_ONE_WORD
    return Finding(best if lead >= needed else "")


@lru_cache(_REMEMBERED_WORDS)
def _evidence(word: str) -> Floats:
    scripts = scripts_of(word)
    penalties = [0 if script in scripts else _OTHER_SCRIPT_ZIPF for script in LANGUAGES.values()]
    return word_tables.common_zipfs(word) - np.array(penalties, np.float32)
