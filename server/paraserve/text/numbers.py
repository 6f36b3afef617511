"""Writes spoken numbers, dates, money and phone numbers in digits.

A language finds each whole stretch of words that could belong to a number. The stretch is rewritten
only if all of it is one number whose value reads back as it was spoken.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, groupby, pairwise
from string import digits

from paraserve.text import english_numbers, mandarin_numbers
from paraserve.text.punctuation import ANY_PUNCTUATION
from paraserve.text.words import Spelling, is_unspaced

LANGUAGES = frozenset({"zh", "en"})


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
    starts = {at: index for index, at in enumerate(accumulate(map(len, texts), initial=0))}
    done, text = 0, "".join(texts)
    for start, end, written in language.find(text):
        after = end + (end < len(text) and text[end] in ANY_PUNCTUATION) + len(gap)
        # A token of several characters cannot be divided between words.
        if start in starts and after in starts:
            first, last = words[starts[start]], words[starts[after] - 1]
            if first.text.isupper() and len(first.text) > 1:
                written = written.upper()
            mark = text[end:after].strip()
            yield from words[done : starts[start]]
            yield replace(first, text=written.removesuffix(mark) + mark, last_token=last.last_token)
            done = starts[after]
    yield from words[done:]
