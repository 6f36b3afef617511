"""Puts a punctuation model's marks on words."""

from collections.abc import Sequence
from dataclasses import replace

from paraserve.text.words import Spelling, is_unspaced

MARKS = ("", "", "，", "。", "？", "、")
"""By the model's classes, of which the first two are "unknown" and "none"."""
COMMA, STOP, QUESTION = 2, 3, 4
_LATIN = str.maketrans("，。？、", ",.?,")
ANY_MARK = "".join(MARKS) + "".join(MARKS).translate(_LATIN)


def add_marks(words: Sequence[Spelling], classes: Sequence[int]) -> list[Spelling]:
    """The last word closes the sentence. Text with no Chinese gets Latin marks and capitals."""
    marks = [MARKS[each] for each in (*classes[:-1], QUESTION if classes[-1] == QUESTION else STOP)]
    latin = not any(is_unspaced(word.text[0]) for word in words)
    marked, before = [], MARKS[STOP]
    for word, mark in zip(words, marks, strict=True):
        text = word.text
        if latin and (before in MARKS[STOP : QUESTION + 1] or text.partition("'")[0] == "i"):
            text = text[0].upper() + text[1:]
        spaced = word.space_before and (latin or not before)
        marked.append(
            replace(
                word, text=text + (mark.translate(_LATIN) if latin else mark), space_before=spaced
            )
        )
        before = mark
    return marked
