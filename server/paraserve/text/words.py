"""Joins tokens into words, and words into text."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from paraserve.text.missing_letters import GAP, UNKNOWN_TOKEN, fill_gaps, has_gaps
from paraserve.types import Segment

END_TOKEN = "</s>"
WORD_START = "▁"

_UNSPOKEN = frozenset(
    {"<blank>", "<pad>", "<s>", END_TOKEN, UNKNOWN_TOKEN, "<OOV>", "[PAD]", "[UNK]", " "}
)
_TAG = "<|"
_CLOSING_MARKS = frozenset([*".,?!;:", "..."])
CONTINUES = "@@"
# Chinese and Japanese, with their punctuation, are written without spaces.
_FIRST_UNSPACED, _HANGUL = "\u2e80", range(0xAC00, 0xD7B0)


@dataclass
class Spelling:
    text: str
    first_token: int
    last_token: int
    space_before: bool
    complete: bool = True
    """False if a later token may still add to the word."""


class Speller:
    """Vocabularies mark either the pieces that continue (`he@@ llo`) or that start (`▁he llo`)."""

    def __init__(self, vocabulary: Sequence[str]) -> None:
        self._vocabulary = vocabulary
        self._has_word_starts = has_word_starts(vocabulary)
        self._has_gaps = has_gaps(vocabulary)

    def words(self, ids: Iterable[int], *, stop_at_end: bool) -> list[Spelling]:
        words: list[Spelling] = []
        marked = False
        for index, token_id in enumerate(ids):
            token = self._vocabulary[token_id]
            if token == END_TOKEN and stop_at_end:
                break
            if token == UNKNOWN_TOKEN and self._has_gaps:
                token = GAP
            if not is_spoken(token):
                continue
            marked = marked or token.startswith(WORD_START)
            if text := token.removesuffix(CONTINUES).removeprefix(WORD_START):
                self._add(words, text, index, marked=marked, continues=token.endswith(CONTINUES))
                marked = False
        return _with_gaps_filled(words) if self._has_gaps else words

    def _add(
        self, words: list[Spelling], text: str, index: int, *, marked: bool, continues: bool
    ) -> None:
        spaced = not is_unspaced(text[0])
        complete = not (spaced and (continues or self._has_word_starts))
        last = words[-1] if words and not marked else None
        if last and not last.complete and spaced and text in _CLOSING_MARKS:
            # No sound goes with it, so it must not change the word's end or its confidence.
            last.text += text
        elif last and not last.complete and spaced:
            last.text, last.last_token, last.complete = last.text + text, index, complete
        elif last and self._has_word_starts and unicodedata.category(text[0]).startswith("P"):
            last.text, last.complete = last.text + text, True
        else:
            by_script = bool(words) and _needs_space(words[-1].text, text)
            space = bool(words) and marked if self._has_word_starts else by_script
            words.append(Spelling(text, index, index, space, complete))


def _with_gaps_filled(words: list[Spelling]) -> list[Spelling]:
    kept: list[Spelling] = []
    for word in words:
        is_stray = GAP in word.text and not any(map(str.isalnum, word.text))
        word.text = fill_gaps(word.text)
        if not is_stray:
            word.space_before &= bool(kept)
            kept.append(word)
        elif kept:
            kept[-1].text += word.text  # Any mark that came after it.
    return kept


def has_word_starts(vocabulary: Sequence[str]) -> bool:
    return any(token.startswith(WORD_START) for token in vocabulary)


def spoken_tokens(words: Iterable[Spelling]) -> list[int]:
    return [index for word in words for index in range(word.first_token, word.last_token + 1)]


def sentence(words: Iterable[Spelling]) -> str:
    return "".join(" " * word.space_before + word.text for word in words)


def join(parts: Iterable[str]) -> str:
    """Joins sentences, with a space unless both sides are Chinese or Japanese."""
    pieces: list[str] = []
    for part in filter(None, parts):
        pieces += [" ", part] if pieces and _needs_space(pieces[-1], part) else [part]
    return "".join(pieces)


def channel_text(segments: Iterable[Segment], channel: int) -> str:
    return join(segment.text for segment in segments if segment.channel == channel)


def is_spoken(token: str) -> bool:
    return token not in _UNSPOKEN and not token.startswith(_TAG)


def is_unspaced(character: str) -> bool:
    return character >= _FIRST_UNSPACED and ord(character) not in _HANGUL


def _needs_space(before: str, after: str) -> bool:
    return not (is_unspaced(before[-1]) and is_unspaced(after[0]))
