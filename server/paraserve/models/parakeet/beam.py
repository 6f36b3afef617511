"""Hotwords and languages for a transducer. Each token depends on those before, so they steer it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from paraserve.messages.arrays import Floats, Ints
from paraserve.messages.phrases import Phrases, is_free
from paraserve.models.parakeet.hold import Hold

WAIT = -1
"""In place of a candidate, for a hypothesis that sits a step out."""

_HOTWORD_WIDTH = 8
_LANGUAGE_WIDTH = 6
_NO_PHRASES = Phrases({}, frozenset())


class _Hypothesis(NamedTuple):
    score: float
    """Its candidates' scores and its phrases' bonuses, less the cost of its words."""
    spelled: str
    """The part of a phrase that it is in."""
    word: str
    """The letters of its open word. Empty unless the beam is held to languages."""
    frame: int
    parent: int
    column: int


class Beam:
    """A hypothesis leaves the best candidates only to spell a phrase, or as its `hold` allows."""

    def __init__(self, pieces: Sequence[str], phrases: Phrases | None, hold: Hold | None) -> None:
        """`pieces` has the letters of each token, and none for the blank."""
        self._pieces, self._phrases, self._hold = pieces, phrases or _NO_PHRASES, hold
        self._hypotheses = [_Hypothesis(0, " ", "", 0, 0, WAIT)]
        self.width = (_HOTWORD_WIDTH if phrases else 0) + (_LANGUAGE_WIDTH if hold else 0)

    def choose(self, frames: Ints, ids: Ints, scores: Floats, reached: Ints) -> tuple[Ints, Ints]:
        """The parent and the candidate of each next hypothesis. `reached` is where each leads.

        Only those furthest behind move, so that scores are compared over the same audio.
        """
        now, following = frames.min(), []
        for parent, hypothesis in enumerate(self._hypotheses):
            if hypothesis.frame > now:
                following.append(hypothesis._replace(parent=parent, column=WAIT))
            else:
                candidates = (each[parent].tolist() for each in (ids, scores, reached))
                following += self._extended(parent, *candidates)
        self._hypotheses = kept = self._pruned(following)
        # Spare places repeat the first, so that shapes never depend on what is said.
        places = kept + kept[:1] * (self.width - len(kept))
        return np.array([each.parent for each in places]), np.array([e.column for e in places])

    def best(self) -> int:
        return int(np.argmax([self._final_score(each) for each in self._hypotheses]))

    def _extended(
        self, parent: int, tokens: list[int], scores: list[float], frames: list[int]
    ) -> Iterator[_Hypothesis]:
        before, hold = self._hypotheses[parent], self._hold
        for column, (token, score, frame) in enumerate(zip(tokens, scores, frames, strict=True)):
            loss = scores[0] - score
            if loss >= max(self._phrases.reach, hold.reach if hold else 0):
                break
            is_open = column == 0
            if hold and not is_open:
                is_open = loss < hold.reach and hold.may_replace(tokens[0], token)
            # With hotwords alone the best candidate is free, so that no other word changes.
            total = before.score + (score if hold else -loss)
            piece = self._pieces[token]
            for spelled, bonus in self._phrases.follow(before.spelled, piece, is_best=is_open):
                word, cost = self._spell(before, token, spelled)
                yield _Hypothesis(total + bonus - cost, spelled, word, frame, parent, column)

    def _spell(self, before: _Hypothesis, token: int, spelled: str) -> tuple[str, float]:
        """The open word after a token, and the token's cost. A phrase's words cost nothing."""
        if not self._hold:
            return "", 0
        ended, word = self._hold.follow(before.word, token)
        cost = 0.0
        if is_free(before.spelled):
            cost += self._hold.ending_cost(ended)
        if is_free(spelled):
            cost += self._hold.script_cost(before.word, token)
        return word, cost

    def _final_score(self, hypothesis: _Hypothesis) -> float:
        if self._hold and is_free(hypothesis.spelled):
            return hypothesis.score - self._hold.ending_cost(hypothesis.word)
        return hypothesis.score + self._phrases.closing(hypothesis.spelled)

    def _pruned(self, hypotheses: list[_Hypothesis]) -> list[_Hypothesis]:
        hypotheses.sort(key=lambda each: (-each.score, each.frame))
        free = self._best_free([each for each in hypotheses if is_free(each.spelled)])
        hopeful: dict[tuple[str, int], _Hypothesis] = {}
        for each in hypotheses:
            behind = free[0].score - each.score
            if not is_free(each.spelled) and behind < self._phrases.allowance(each.spelled):
                hopeful.setdefault((each.spelled, each.frame), each)
        return [*free, *hopeful.values()][: self.width]

    def _best_free(self, in_order: list[_Hypothesis]) -> list[_Hypothesis]:
        """Of those that are in no phrase."""
        if self._hold:
            distinct: dict[tuple[int, str], _Hypothesis] = {}
            for each in in_order:
                distinct.setdefault((each.frame, each.word), each)
            return [*distinct.values()][:_LANGUAGE_WIDTH]
        kept: list[_Hypothesis] = []
        for each in in_order:
            # A worse one is of use only for the audio that the better ones have already passed.
            if not kept or each.frame < kept[-1].frame:
                kept.append(each)
        return kept
