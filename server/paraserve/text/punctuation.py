"""Puts a punctuation model's marks on words."""

from collections.abc import Sequence
from dataclasses import replace

from paraserve.text.words import Spelling, is_unspaced

PUNCTUATION = ("", "", "，", "。", "？", "、")
"""By the model's classes, of which the first two are "unknown" and "none"."""
COMMA, STOP, QUESTION = 2, 3, 4
_LATIN = str.maketrans("，。？、", ",.?,")
ANY_PUNCTUATION = "".join(PUNCTUATION) + "".join(PUNCTUATION).translate(_LATIN)


def add_punctuation(words: Sequence[Spelling], classes: Sequence[int]) -> list[Spelling]:
    """The last word closes the sentence. Text with no Chinese gets Latin marks and capitals."""
    punctuation = [
        PUNCTUATION[each] for each in (*classes[:-1], QUESTION if classes[-1] == QUESTION else STOP)
    ]
    latin = not any(is_unspaced(word.text[0]) for word in words)
    marked, before = [], PUNCTUATION[STOP]
    for word, mark in zip(words, punctuation, strict=True):
        text = word.text
        if latin and (before in PUNCTUATION[STOP : QUESTION + 1] or text.partition("'")[0] == "i"):
            text = text[0].upper() + text[1:]
        spaced = word.space_before and (latin or not before)
        marked.append(
            replace(
                word, text=text + (mark.translate(_LATIN) if latin else mark), space_before=spaced
            )
        )
        before = mark
    return marked
