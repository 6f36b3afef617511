"""Writes spoken numbers, dates, money and phone numbers in digits.

A language finds each whole stretch of words that could belong to a number. The stretch is rewritten
only if all of it is one number whose value reads back as it was spoken.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, groupby, pairwise
from string import digits

from paraserve.text import english_numbers, mandarin_numbers
from paraserve.text.words import Spelling, is_unspaced

LANGUAGES = frozenset({"zh", "en"})
# What may share a word with a number: quotes and brackets before it, and any marks after it.
_OPENING, _CLOSING = re.compile(r"[\"'“‘(\[]*"), re.compile(r"[^\w%$€£]*")


def write_numbers(words: Sequence[Spelling]) -> list[Spelling]:
    """A number becomes one word, over all the tokens that it was spoken in."""
    written: list[Spelling] = []
    for unspaced, run in groupby(words, lambda word: is_unspaced(word.text[0])):
        written += _rewrite(list(run), mandarin=unspaced)
    for before, word in pairwise(written):
        word.space_before |= before.text[-1] in digits and word.text[0] in digits
    return written


def _rewrite(words: list[Spelling], *, mandarin: bool) -> Iterator[Spelling]:
    gap, language = ("", mandarin_numbers) if mandarin else (" ", english_numbers)
    texts = [word.text.lower() + gap for word in words]
    starts = [*accumulate(map(len, texts), initial=0)]
    done, text = 0, "".join(texts)
    for start, end, written in language.find(text):
        first, last = bisect_right(starts, start) - 1, bisect_right(starts, end - 1) - 1
        opening, closing = text[starts[first] : start], text[end : starts[last + 1]].strip()
        # A token of several characters cannot be divided between words.
        if _OPENING.fullmatch(opening) and _CLOSING.fullmatch(closing):
            spoken = words[first].text
            if spoken.isupper() and len(spoken) > 1:
                written = written.upper()
            written = opening + written.removesuffix(closing[:1]) + closing
            yield from words[done:first]
            yield replace(words[first], text=written, last_token=words[last].last_token)
            done = last + 1
    yield from words[done:]
