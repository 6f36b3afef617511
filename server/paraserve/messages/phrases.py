"""A request's hotwords, prepared for a search. text/hotwords.py explains how they are spelled."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping

import numpy as np

# At weight 1, a phrase may be this much less likely than the model's own choice.
_NATS_PER_LETTER, _LETTERS_PER_CHARACTER, _MAX_NATS = 1, 3, 12
# Every prefix gets this much credit for the letters that may follow it.
_HEAD_START_LETTERS = 5
_AFTER_ALL = chr(0x10FFFF)


class Phrases:
    """Prefixes are found by bisection, since a table would grow as the square of a phrase."""

    def __init__(self, weights: Mapping[str, float], characters: frozenset[str]) -> None:
        """`characters` are those of the phrases that stand for a whole syllable."""
        self._weights, self._characters = weights, characters
        self._in_order = sorted(weights)
        self._weights_in_order = np.array([weights[each] for each in self._in_order])
        self.reach = max(
            (w * self._nats(phrase, _HEAD_START_LETTERS) for phrase, w in weights.items()),
            default=0,
        )
        """The largest allowance."""

    def __bool__(self) -> bool:
        return bool(self._weights)

    def allowance(self, prefix: str) -> float:
        """How far behind the best path one that has spelled this may fall."""
        first, end = (bisect_left(self._in_order, each) for each in (prefix, prefix + _AFTER_ALL))
        heaviest = float(self._weights_in_order[first:end].max())
        return heaviest * self._nats(prefix, _HEAD_START_LETTERS)

    def follow(self, spelled: str, piece: str, *, is_best: bool) -> Iterator[tuple[str, float]]:
        """What a path may have spelled once it takes a candidate, with the bonus that it earns.

        A path leaves the model's best candidates only while it spells a phrase.
        """
        if not piece:
            if is_best or not is_free(spelled):
                yield spelled, 0
            return
        outside = " " * (piece[-1] == " ")
        if is_best and is_free(spelled):
            yield outside, 0
        # Where tokens mark their starts, it takes the next word to end a phrase.
        if piece[0] == " " and (bonus := self._bonus(f"{spelled} ")):
            if is_best:
                yield outside, bonus
            if self._is_prefix(piece):
                yield piece, bonus
        longer = spelled.removesuffix(" ") + piece if piece[0] == " " else spelled + piece
        if self._is_prefix(longer) and longer != " ":
            yield longer, 0
            if longer != spelled and (bonus := self._bonus(longer)):
                yield " ", bonus

    def closing(self, spelled: str) -> float:
        """What the end of the speech adds to a path's score."""
        return 0 if is_free(spelled) else self._bonus(f"{spelled} ") or -math.inf

    def _is_prefix(self, text: str) -> bool:
        index = bisect_left(self._in_order, text)
        return index < len(self._in_order) and self._in_order[index].startswith(text)

    def _bonus(self, text: str) -> float:
        return weight * self._nats(text) if (weight := self._weights.get(text)) else 0

    def _nats(self, text: str, head_start: int = 0) -> float:
        text = text.replace(" ", "")[: _MAX_NATS // _NATS_PER_LETTER]
        characters = sum(map(self._characters.__contains__, text))
        letters = len(text) + (_LETTERS_PER_CHARACTER - 1) * characters + head_start
        return min(_MAX_NATS, _NATS_PER_LETTER * letters)


def is_free(spelled: str) -> bool:
    """Whether a path is in no phrase: between words, or inside some other word."""
    return spelled in {"", " "}
