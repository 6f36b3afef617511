"""Gives a piece's words their times on the audio's clock, and groups them into segments."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from paraserve.audio.level import FRAME_SECONDS, Flags, sliding
from paraserve.messages.arrays import Doubles
from paraserve.messages.description import ModelDescription
from paraserve.messages.jobs import TIMES_PER_TOKEN, Tokens
from paraserve.recognition.pieces import Piece
from paraserve.recognition.tuning import TUNING, to_seconds, to_vad_frames
from paraserve.text.words import Spelling, sentence
from paraserve.types import Segment, Word


class Timeline:
    def __init__(
        self, piece: Piece, tokens: Tokens, words: list[Spelling], model: ModelDescription
    ) -> None:
        self.timed = model.word_times
        self._words, self._tokens = words, tokens
        edges = _word_sound(piece)
        if self.timed:
            spans = _word_spans(piece, tokens, words, edges, exact=model.exact_times)
        else:
            start, end = np.flatnonzero(edges)[[0, -1]] * FRAME_SECONDS
            spans = np.full(len(words), start), np.full(len(words), end + FRAME_SECONDS)
        seconds = np.stack(piece.on_the_clock(*spans))
        # Rounded down to the millisecond, so that none lies past the end of the audio.
        starts, ends = (np.floor(seconds * 1000 + 1e-6) / 1000).tolist()
        # By token, since a written number is one word over those that it was spoken in.
        self._starts = {word.first_token: start for word, start in zip(words, starts, strict=True)}
        self._ends = {word.last_token: end for word, end in zip(words, ends, strict=True)}

    def turns(self, *, punctuated: bool) -> list[list[Spelling]]:
        pause = to_seconds(TUNING.punctuated_turn_pause_ms if punctuated else TUNING.turn_pause_ms)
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


def _word_sound(piece: Piece) -> Flags:
    """The frames that words may lie in: sound that is speech, or else the next best evidence."""
    speech = piece.speech > 0
    lag = to_vad_frames(TUNING.word_onset_lag_ms)
    padded = np.append(speech, np.zeros(lag, np.bool_))
    speech_follows = sliding(np.logical_or, padded, lag + 1)
    for frames in (piece.sound & speech_follows, speech, piece.sound):
        if frames.any():
            return frames
    return np.ones(len(piece), np.bool_)


def _word_spans(
    piece: Piece, tokens: Tokens, words: list[Spelling], sound: Flags, *, exact: bool
) -> tuple[Doubles, Doubles]:
    """Each word's start and end, in seconds of the piece."""
    times = tokens.token_times[: len(tokens.ids) * TIMES_PER_TOKEN].reshape(-1, TIMES_PER_TOKEN)
    times = times.clip(0, len(piece) * FRAME_SECONDS)
    first = times[[word.first_token for word in words]]
    last = times[[word.last_token for word in words]]
    if exact:
        return first[:, 0], last[:, 2]
    return _fit_to_sound(first, last, sound)


def _fit_to_sound(first: Doubles, last: Doubles, sound: Flags) -> tuple[Doubles, Doubles]:
    """CIF and CTC find each word's middle well and its edges badly, so pauses supply those.

    `first` and `last` hold the times of each word's first and last token.
    """
    active = np.flatnonzero(sound)
    pauses = np.flatnonzero(np.diff(active) > to_vad_frames(TUNING.max_closure_ms))
    onsets = active[np.append(0, pauses + 1)] * FRAME_SECONDS
    offsets = (active[np.append(pauses, -1)] + 1) * FRAME_SECONDS

    def nearest_run(times: Doubles) -> Doubles:
        return np.searchsorted((offsets[:-1] + onsets[1:]) / 2, times)  # type: ignore[return-value]

    heads, tails = first[:, 1], last[:, 1]
    opening, closing = nearest_run(heads), nearest_run(tails)
    reach = to_seconds(TUNING.word_reach_ms)
    starts = np.minimum(np.maximum(onsets[opening], heads - reach), heads)
    ends = np.maximum(np.minimum(offsets[closing], tails + reach), tails)
    joined = ends[:-1] > starts[1:]
    borders = ((tails[:-1] + heads[1:]) / 2)[joined]
    ends[:-1][joined] = starts[1:][joined] = borders
    return starts, ends
