"""Favours a caller's phrases among a model's top candidates, whatever its vocabulary.

Tokens and phrases are both reduced to letters, with a space at the edges of each word and of each
Chinese character. So a phrase is found however the model divides it into tokens.
"""

import heapq
import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from paraserve.errors import InvalidRequestError, check_size, quoted
from paraserve.messages.arrays import Floats, Ints
from paraserve.messages.phrases import Phrases, is_free
from paraserve.text.hotword_spellings import spoken_forms
from paraserve.text.missing_letters import GAP, UNKNOWN_TOKEN, has_gaps, with_gaps
from paraserve.text.words import CONTINUES, WORD_START, has_word_starts, is_spoken, is_unspaced
from paraserve.types import Hotword

LONGEST_PHRASE, HEAVIEST = 100, 5
_REMEMBERED_LISTS, _REMEMBERED_CHARACTERS = 16, 200_000
_BEAM = 24
_SEPARATORS = re.compile(r"[^\w']+|_")
_SHOWN = 5

_Trail = tuple[int, int, "_Trail"] | None
"""A position, the candidate taken there instead of the best, and the same for earlier positions."""
_Paths = dict[tuple[str, int | None], tuple[float, _Trail]]
"""By the part of a phrase spelled and CTC's last token: the score against the best path."""


class Booster:
    def __init__(self, vocabulary: Sequence[str], ctc_blank: int | None) -> None:
        self._has_word_starts = has_word_starts(vocabulary)
        self._has_gaps = has_gaps(vocabulary)
        self._pieces = pieces_of(vocabulary)
        self._known = frozenset(self._pieces)
        self._blank = ctc_blank
        self._longest = max(map(len, self._pieces))
        self._remembered = lru_cache(_REMEMBERED_LISTS)(self._prepare)

    def prepare(self, hotwords: tuple[Hotword, ...]) -> tuple[Phrases, str]:
        """Also gives a warning, if any had to be skipped."""
        # Callers send the same list again and again, so all but the largest are remembered.
        small = sum(len(each.text) for each in hotwords) <= _REMEMBERED_CHARACTERS
        return (self._remembered if small else self._prepare)(hotwords)

    def choose(self, ids: Ints, scores: Floats, phrases: Phrases) -> Ints:
        """Which candidate to take in each position."""
        paths = _Paths({(" ", self._blank): (0, None)})
        for position, (tokens, losses) in enumerate(
            zip(ids.tolist(), (scores - scores[:, :1]).tolist(), strict=True)
        ):
            options = [
                each for each in zip(tokens, losses, strict=True) if -each[1] < phrases.reach
            ]
            paths = self._advance(paths, position, options, phrases)
        ends = (
            (score + phrases.closing(spelled), trail)
            for (spelled, _), (score, trail) in paths.items()
        )
        choices, (_, trail) = np.zeros(len(ids), np.int64), max(ends, key=lambda end: end[0])
        while trail:
            position, choices[position], trail = trail
        return choices

    def bonus(self, ids: Ints, phrases: Phrases) -> float:
        """What the phrases among a transducer's tokens are worth."""
        paths = _Paths({(" ", None): (0, None)})
        for position, token in enumerate(ids.tolist()):
            paths = self._advance(paths, position, [(token, 0)], phrases)
        return max(score + phrases.closing(spelled) for (spelled, _), (score, _) in paths.items())

    def _advance(
        self, paths: _Paths, position: int, options: list[tuple[int, float]], phrases: Phrases
    ) -> _Paths:
        reached: _Paths = {}
        for (spelled, last), (before, earlier) in paths.items():
            for column, (token, loss) in enumerate(options):
                piece = "" if token in (last, self._blank) else self._pieces[token]
                for longer, bonus in phrases.follow(spelled, piece, is_best=not column):
                    key = longer, None if self._blank is None else token
                    score = before + loss + bonus
                    if key not in reached or score > reached[key][0]:
                        reached[key] = score, (position, column, earlier) if column else earlier
        return _pruned(reached, phrases)

    def _prepare(self, hotwords: tuple[Hotword, ...]) -> tuple[Phrases, str]:
        weights: dict[str, float] = {}
        skipped: list[str] = []
        for text, weight in sorted(hotwords, key=lambda hotword: hotword.weight):
            if not 0 < weight <= HEAVIEST:
                raise InvalidRequestError(
                    f"A hotword's weight must be above 0 and at most {HEAVIEST}; {quoted(text)} has"
                    f" the weight {weight:g}."
                )
            check_size("characters in a hotword", len(text), LONGEST_PHRASE)
            spellings = self._spellings(_plain(text))
            weights |= dict.fromkeys(spellings, weight)
            skipped += [text] * (not spellings)
        phrases = Phrases(weights, frozenset(filter(is_unspaced, set().union(*weights))))
        if not skipped:
            return phrases, ""
        return phrases, (
            f"The model cannot spell {len(skipped)} hotword(s), which were skipped:"
            f" {', '.join(map(quoted, skipped[:_SHOWN]))}. Write each as it is spoken."
        )

    def _spellings(self, plain: str) -> list[str]:
        if len(plain) > LONGEST_PHRASE:  # One character can stand for many letters.
            return []
        if as_written := self._spelled(plain):
            return as_written
        return [each for form in {*spoken_forms(plain)} - {plain} for each in self._spelled(form)]

    def _spelled(self, form: str) -> list[str]:
        text = " ".join(_words(form))
        forms = with_gaps(text) if self._has_gaps else {text}
        spellable = (each for each in forms if all(map(self._can_spell, set(each.split()))))
        return [f" {each} " for each in spellable if each]

    def _can_spell(self, word: str) -> bool:
        padded, known = f" {word} ", self._known
        if padded in known or known.issuperset(padded):
            return True
        # A token has a space on one side only, so the word may begin after its own.
        reachable = [0, 1]
        for end in range(2, len(padded) + 1):
            if any(padded[start:end] in known for start in reversed(reachable[-self._longest :])):
                reachable.append(end)
        return reachable[-1] == len(padded) or (
            self._has_word_starts and len(padded) - 1 in reachable
        )


def pieces_of(vocabulary: Sequence[str]) -> list[str]:
    """The letters of each token."""
    has_starts = has_word_starts(vocabulary)
    pieces = [_piece(token, has_starts) for token in vocabulary]
    if has_gaps(vocabulary):
        pieces[vocabulary.index(UNKNOWN_TOKEN)] = GAP
    return pieces


def _pruned(paths: _Paths, phrases: Phrases) -> _Paths:
    free = {key: path for key, path in paths.items() if is_free(key[0])}
    best = max(score for score, _ in free.values())
    hopeful = [
        (key, path)
        for key, path in paths.items()
        if key not in free and best - path[0] < phrases.allowance(key[0])
    ]
    if len(hopeful) > _BEAM:
        hopeful = heapq.nlargest(_BEAM, hopeful, key=lambda each: each[1][0])
    return free | dict(hopeful)


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().replace("’", "'")


def _words(plain: str) -> list[str]:
    spread = plain.translate({ord(each): f" {each} " for each in set(plain) if is_unspaced(each)})
    return _SEPARATORS.sub(" ", spread).split()


def _piece(token: str, has_starts: bool) -> str:
    if not is_spoken(token):
        # A path must not spell its way across the end of the speech, or an unknown word.
        return "\0 "
    text = token.removesuffix(CONTINUES)
    if not (words := _words(_plain(text))):
        return " "
    opens = token.startswith(WORD_START) or is_unspaced(words[0][0])
    closes = is_unspaced(words[-1][-1]) or not (has_starts or token.endswith(CONTINUES))
    return " " * opens + " ".join(words) + " " * closes
