"""Joins tokens into words, and words into text."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

END_TOKEN = "</s>"
_UNSPOKEN = frozenset({"<blank>", "<s>", END_TOKEN, "<unk>", "<OOV>", " "})
_CONTINUES, _STARTS = "@@", "▁"
# Chinese and Japanese, with their punctuation, are written without spaces.
_FIRST_UNSPACED, _HANGUL = "\u2e80", range(0xAC00, 0xD7B0)


@dataclass(frozen=True)
class Spelling:
    text: str
    first_token: int
    last_token: int
    complete: bool = True
    """False if a later token may still add to the word."""


class Speller:
    """Vocabularies mark either the pieces that continue (`he@@ llo`) or that start (`▁he llo`)."""

    def __init__(self, vocabulary: Sequence[str]) -> None:
        self._vocabulary = vocabulary
        self._marks_starts = any(token.startswith(_STARTS) for token in vocabulary)

    def words(self, ids: Iterable[int], *, stop_at_end: bool) -> list[Spelling]:
        words: list[Spelling] = []
        attaches = False
        for index, token_id in enumerate(ids):
            token = self._vocabulary[token_id]
            if token == END_TOKEN and stop_at_end:
                break
            if token in _UNSPOKEN:
                continue
            text = token.removesuffix(_CONTINUES).removeprefix(_STARTS)
            if not text:
                attaches = False
                continue
            spaced = not _unspaced(text[0])
            attaches = attaches and spaced and not token.startswith(_STARTS)
            first = index
            if attaches:
                text, first = words[-1].text + text, words.pop().first_token
            attaches = spaced and (self._marks_starts or token.endswith(_CONTINUES))
            words.append(Spelling(text, first, index, complete=not attaches))
        return words


def join(parts: Iterable[str]) -> str:
    """Joins words or sentences, with a space unless both sides are Chinese or Japanese."""
    pieces: list[str] = []
    for part in filter(None, parts):
        if pieces and not (_unspaced(pieces[-1][-1]) and _unspaced(part[0])):
            pieces.append(" ")
        pieces.append(part)
    return "".join(pieces)


def _unspaced(character: str) -> bool:
    return character >= _FIRST_UNSPACED and ord(character) not in _HANGUL
