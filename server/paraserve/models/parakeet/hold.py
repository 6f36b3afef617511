"""Holds a beam to some languages: which candidates it may try, and what their words cost."""

from collections.abc import Sequence
from enum import Enum, auto

from paraserve.text.lexicon import Lexicon
from paraserve.text.missing_letters import GAP, UNKNOWN_TOKEN, fill_gaps
from paraserve.text.word_tables import plain_words
from paraserve.text.words import WORD_START, is_spoken


class _Kind(Enum):
    OPENING = auto()
    """A word's first letters."""
    INNER = auto()
    """Its later letters."""
    SPACE = auto()
    """A word's start, with no letters."""
    BLANK = auto()
    MARK = auto()
    DIGIT = auto()
    SPECIAL = auto()


# What may take the place of the model's best candidate. Words may be respelled, but the search must
# not escape their cost by dropping one, joining two, or writing a number. Nor may it add a word.
_REPLACEMENTS = {
    _Kind.OPENING: {_Kind.OPENING},
    _Kind.SPACE: {_Kind.OPENING},
    _Kind.INNER: {_Kind.INNER, _Kind.OPENING, _Kind.BLANK, _Kind.MARK},
    _Kind.BLANK: {_Kind.INNER},
    _Kind.MARK: {_Kind.INNER},
    _Kind.DIGIT: {_Kind.INNER, _Kind.OPENING},
    _Kind.SPECIAL: {_Kind.INNER, _Kind.OPENING},
}


class TokenKinds:
    """For a vocabulary that ends with the blank."""

    def __init__(self, vocabulary: Sequence[str]) -> None:
        self.kinds = [*map(_kind, vocabulary[:-1]), _Kind.BLANK]
        self.letters = [*map(_letters, vocabulary[:-1]), ""]
        self.ends_word = [
            token.startswith(WORD_START) or (kind in (_Kind.MARK, _Kind.DIGIT) and not letters)
            for token, kind, letters in zip(vocabulary, self.kinds, self.letters, strict=True)
        ]


class Hold:
    reach = 10
    """A candidate that is this many nats behind the best is not tried."""

    def __init__(self, tokens: TokenKinds, lexicon: Lexicon) -> None:
        self._tokens, self._lexicon = tokens, lexicon

    def may_replace(self, best: int, other: int) -> bool:
        return self._tokens.kinds[other] in _REPLACEMENTS[self._tokens.kinds[best]]

    def follow(self, word: str, token: int) -> tuple[str, str]:
        """The word that a token ends, if any, and the one that is open after it."""
        letters = self._tokens.letters[token]
        return (word, letters) if self._tokens.ends_word[token] else ("", word + letters)

    def ending_cost(self, word: str) -> float:
        if not word:
            return 0
        return sum(map(self._lexicon.spelling_cost, plain_words(fill_gaps(word))))

    def script_cost(self, word: str, token: int) -> float:
        """Due at once, so that words of other scripts do not fill the beam."""
        before = "" if self._tokens.ends_word[token] else word
        after = before + self._tokens.letters[token]
        return self._lexicon.script_cost(after) - self._lexicon.script_cost(before)


def _kind(token: str) -> _Kind:
    if not is_spoken(token):
        return _Kind.SPECIAL
    has_letters = any(map(str.isalpha, token))
    if token.startswith(WORD_START):
        return _Kind.OPENING if has_letters else _Kind.SPACE
    if has_letters:
        return _Kind.INNER
    return _Kind.DIGIT if any(map(str.isdigit, token)) else _Kind.MARK


def _letters(token: str) -> str:
    if token == UNKNOWN_TOKEN:
        return GAP
    kept = (each for each in token.casefold() if each.isalpha() or each == "'")
    return "".join(kept) if is_spoken(token) else ""
