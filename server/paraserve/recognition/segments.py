"""Gives a piece's words their times on the audio's clock, and groups them into segments."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from paraserve.audio.level import FRAME_SECONDS, Flags, sliding
from paraserve.messages.arrays import Doubles
from paraserve.messages.description import ModelDescription
from paraserve.messages.jobs import TIMES_PER_TOKEN, Tokens
from paraserve.recognition.pieces import Piece
from paraserve.text.words import Spelling, sentence
from paraserve.types import Segment, Word

# How far a word may reach beyond the middles of its first and last tokens.
_REACH_SECONDS = 0.4
# Shorter gaps are the closures of consonants.
_PAUSE_FRAMES = 5
# The VAD notices a word this much after its sound begins.
_ONSET_FRAMES = 8
# The pause that ends a turn. Punctuation finds the ends of sentences, so it is left the breaths.
_TURN_SECONDS, _PUNCTUATED_TURN_SECONDS = 0.6, 1.0


class Timeline:
    def __init__(
        self, piece: Piece, tokens: Tokens, words: list[Spelling], model: ModelDescription
    ) -> None:
        self.timed = model.word_times
        self._words, self._tokens = words, tokens
        ahead = np.append(speech := piece.speech > 0, np.zeros(_ONSET_FRAMES, np.bool_))
        edges = piece.sound & sliding(np.logical_or, ahead, _ONSET_FRAMES + 1)
        edges = next((each for each in (edges, speech, piece.sound) if each.any()), ~speech)
        if self.timed:
            times = tokens.token_times[: len(tokens.ids) * TIMES_PER_TOKEN].reshape(
                -1, TIMES_PER_TOKEN
            )
            times = times.clip(0, len(piece) * FRAME_SECONDS)
            first = times[[word.first_token for word in words]]
            last = times[[word.last_token for word in words]]
            spans = (
                (first[:, 0], last[:, 2])
                if model.exact_times
                else _fit_to_sound(first, last, edges)
            )
        else:
            start, end = np.flatnonzero(edges)[[0, -1]] * FRAME_SECONDS
            spans = np.full(len(words), start), np.full(len(words), end + FRAME_SECONDS)
        # Down to the millisecond, so that none lies past the end of the audio.
        starts, ends = (
            np.floor(np.stack(piece.on_the_clock(*spans)) * 1000 + 1e-6) / 1000
        ).tolist()
        # By token, since a written number is one word over those that it was spoken in.
        self._starts = {word.first_token: start for word, start in zip(words, starts, strict=True)}
        self._ends = {word.last_token: end for word, end in zip(words, ends, strict=True)}

    def turns(self, *, punctuated: bool) -> list[list[Spelling]]:
        pause = _PUNCTUATED_TURN_SECONDS if punctuated else _TURN_SECONDS
        turns = [self._words[:1]]
        for before, word in pairwise(self._words):
            if self._starts[word.first_token] - self._ends[before.last_token] >= pause:
                turns.append([])
            turns[-1].append(word)
        return turns

    def segment(self, spellings: list[Spelling], language: str, *, word_times: bool) -> Segment:
        start, end = self._starts[spellings[0].first_token], self._ends[spellings[-1].last_token]
        text = sentence([replace(spellings[0], space_before=False), *spellings[1:]])
        words = [*map(self._word, spellings)] if word_times else []
        labels = self._tokens.labels
        return Segment(text, start, end, words, language, labels.emotion, labels.event)

    def _word(self, word: Spelling) -> Word:
        least = self._tokens.scores[word.first_token : word.last_token + 1, 0].min()
        start, end = self._starts[word.first_token], self._ends[word.last_token]
        return Word(word.text, start, end, round(float(np.exp(least)), 3))


def _fit_to_sound(first: Doubles, last: Doubles, sound: Flags) -> tuple[Doubles, Doubles]:
    """CIF and CTC find each word's middle well and its edges badly, so pauses supply those.

    `first` and `last` hold the times of each word's first and last token.
    """
    active = np.flatnonzero(sound)
    pauses = np.flatnonzero(np.diff(active) > _PAUSE_FRAMES)
    onsets = active[np.append(0, pauses + 1)] * FRAME_SECONDS
    offsets = (active[np.append(pauses, -1)] + 1) * FRAME_SECONDS

    def nearest_run(times: Doubles) -> Doubles:
        return np.searchsorted((offsets[:-1] + onsets[1:]) / 2, times)  # type: ignore[return-value]

    heads, tails = first[:, 1], last[:, 1]
    opening, closing = nearest_run(heads), nearest_run(tails)
    starts = np.minimum(np.maximum(onsets[opening], heads - _REACH_SECONDS), heads)
    ends = np.maximum(np.minimum(offsets[closing], tails + _REACH_SECONDS), tails)
    joined = ends[:-1] > starts[1:]
    borders = ((tails[:-1] + heads[1:]) / 2)[joined]
    ends[:-1][joined] = starts[1:][joined] = borders
    return starts, ends
