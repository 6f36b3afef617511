"""Hotwords for a transducer. Each token depends on those before, so they steer the decoding."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from paraserve.messages.arrays import Floats, Ints
from paraserve.messages.phrases import Phrases, is_free

WAIT = -1
"""In place of a candidate, for a hypothesis that sits a step out."""


class _Hypothesis(NamedTuple):
    score: float
    """Its bonuses, less what it lost by each choice of a candidate that was not the best."""
    spelled: str
    """The part of a phrase that it is in."""
    frame: int
    parent: int
    column: int


class Beam:
    """A hypothesis leaves the best candidates only to spell a phrase, so no other word changes."""

    width = 8

    def __init__(self, pieces: Sequence[str], phrases: Phrases) -> None:
        """`pieces` has the letters of each token, and none for the blank."""
        self._pieces, self._phrases = pieces, phrases
        self._hypotheses = [_Hypothesis(0, " ", 0, 0, WAIT)]

    def choose(self, frames: Ints, ids: Ints, scores: Floats, reached: Ints) -> tuple[Ints, Ints]:
        """The parent and the candidate of each next hypothesis. `reached` is where each leads.

        Only those furthest behind move, so that scores are compared over the same audio.
        """
        now, following = frames.min(), []
        for parent, hypothesis in enumerate(self._hypotheses):
            if hypothesis.frame > now:
                following.append(hypothesis._replace(parent=parent, column=WAIT))
                continue
            losses = (scores[parent] - scores[parent, 0]).tolist()
            options = zip(ids[parent].tolist(), losses, reached[parent].tolist(), strict=True)
            for column, (token, loss, frame) in enumerate(options):
                if -loss >= self._phrases.reach:
                    break
                steps = self._phrases.follow(
                    hypothesis.spelled, self._pieces[token], is_best=not column
                )
                following += [
                    _Hypothesis(hypothesis.score + loss + bonus, spelled, frame, parent, column)
                    for spelled, bonus in steps
                ]
        self._hypotheses = kept = self._pruned(following)
        # Spare places repeat the first, so that shapes never depend on what is said.
        places = kept + kept[:1] * (self.width - len(kept))
        return np.array([each.parent for each in places]), np.array([e.column for e in places])

    def best(self) -> int:
        totals = [each.score + self._phrases.closing(each.spelled) for each in self._hypotheses]
        return int(np.argmax(totals))

    def _pruned(self, hypotheses: list[_Hypothesis]) -> list[_Hypothesis]:
        hypotheses.sort(key=lambda each: (-each.score, each.frame))
        free: list[_Hypothesis] = []
        for each in hypotheses:
            # A worse one is of use only for the audio that the better ones have already passed.
            if is_free(each.spelled) and (not free or each.frame < free[-1].frame):
                free.append(each)
        hopeful: dict[tuple[str, int], _Hypothesis] = {}
        for each in hypotheses:
            behind = free[0].score - each.score
            if not is_free(each.spelled) and behind < self._phrases.allowance(each.spelled):
                hopeful.setdefault((each.spelled, each.frame), each)
        return [*free, *hopeful.values()][: self.width]
