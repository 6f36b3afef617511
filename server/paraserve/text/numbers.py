"""Writes spoken numbers, dates, money and phone numbers in digits.

wetext rewrites whatever it can, "first of all" and 十分感谢 included. So it is shown only the
stretches that can be nothing but a number, which also takes a fraction of the time.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from itertools import accumulate, groupby, pairwise
from string import digits
from typing import Any

from paraserve.text import english_numbers, mandarin_numbers
from paraserve.text.punctuation import ANY_PUNCTUATION
from paraserve.text.words import Spelling, is_unspaced

LANGUAGES = frozenset({"zh", "en"})
_LONGEST_WORDS = 40


def write_numbers(words: Sequence[Spelling]) -> list[Spelling]:
    """A number becomes one word, over all the tokens that it was spoken in."""
    written: list[Spelling] = []
    for unspaced, run in groupby(words, lambda word: is_unspaced(word.text[0])):
        written += _rewrite(list(run), "zh" if unspaced else "en")
    for before, word in pairwise(written):
        word.space_before |= before.text[-1] in digits and word.text[0] in digits
    return written


def _rewrite(words: list[Spelling], language: str) -> Iterator[Spelling]:
    gap, finder = ("", mandarin_numbers) if language == "zh" else (" ", english_numbers)
    texts = [word.text.lower() + gap for word in words]
    starts = {at: index for index, at in enumerate(accumulate(map(len, texts), initial=0))}
    done, text = 0, "".join(texts)
    for start, end in finder.find(text):
        after = end + (text[end : end + 1] in ANY_PUNCTUATION and end < len(text)) + len(gap)
        if (
            start not in starts
            or after not in starts
            or starts[after] - starts[start] > _LONGEST_WORDS
        ):
            continue
        first, last = words[starts[start]], words[starts[after] - 1]
        if re.search(r"\d", written := _normalise(text[start:end], language)):
            if first.text.isupper() and len(first.text) > 1:
                written = written.upper()
            elif language == "en" and written[0].isalpha():
                written = written[0].upper() + written[1:]
            mark = text[end:after].strip()
            yield from words[done : starts[start]]
            yield replace(first, text=written.removesuffix(mark) + mark, last_token=last.last_token)
            done = starts[after]
    yield from words[done:]


@lru_cache(4096)
def _normalise(spoken: str, language: str) -> str:
    return str(_normaliser(language).normalize(spoken)).replace(" %", "%")


@cache
def _normaliser(language: str) -> Any:
    from wetext import Normalizer  # Takes half a second.

    return Normalizer(lang=language, operator="itn")
