"""A request's hotwords, prepared for a search. text/hotwords.py explains how they are spelled."""

import math
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Phrases:
    bonuses: dict[str, float]
    allowances: dict[str, float]
    """For each prefix, how far behind the best path it may fall."""
    reach: float
    """The largest allowance."""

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
        if piece[0] == " " and (bonus := self.bonuses.get(f"{spelled} ")):
            if is_best:
                yield outside, bonus
            if piece in self.allowances:
                yield piece, bonus
        longer = spelled.removesuffix(" ") + piece if piece[0] == " " else spelled + piece
        if longer in self.allowances and longer != " ":
            yield longer, 0
            if longer != spelled and (bonus := self.bonuses.get(longer)):
                yield " ", bonus

    def closing(self, spelled: str) -> float:
        """What the end of the speech adds to a path's score."""
        return 0 if is_free(spelled) else self.bonuses.get(f"{spelled} ", -math.inf)


def is_free(spelled: str) -> bool:
    """Whether a path is in no phrase: between words, or inside some other word."""
    return spelled in {"", " "}
