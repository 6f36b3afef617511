"""Turns a piece's tokens into text, with times on the audio's clock."""

from dataclasses import dataclass, replace

import numpy as np

from paraserve.audio.activity import FRAME_SAMPLES, FRAME_SECONDS, Flags, find_speech
from paraserve.messages.arrays import SAMPLE_RATE, Doubles
from paraserve.messages.description import ModelDescription
from paraserve.messages.jobs import TIMES_A_TOKEN, Tokens
from paraserve.recognition.endpointer import Piece
from paraserve.text.words import Spelling, join, sentence, spoken_tokens
from paraserve.types import Segment, Word

# How far a word may reach beyond the middles of its first and last tokens.
_REACH_SECONDS = 0.4
# Shorter gaps are the closures of consonants.
_PAUSE_FRAMES = 5
_MUSIC_SECONDS, _FEWEST_TOKENS_A_SECOND, _GUESSED = 2, 2, 0.6


@dataclass(frozen=True)
class Speech:
    piece: Piece
    activity: Flags

    def part(self, frames: slice) -> "Speech":
        first = frames.start * FRAME_SAMPLES
        samples = self.piece.samples[first : frames.stop * FRAME_SAMPLES]
        return Speech(
            replace(self.piece, start=self.piece.start + first, samples=samples, amid_sound=False),
            self.activity[frames],
        )


def examine(piece: Piece) -> Speech | None:
    """None if the piece holds no speech. This computes, so it belongs off the event loop."""
    activity = find_speech(piece.samples)
    return Speech(piece, activity) if activity.any() else None


def is_guesswork(speech: Speech, tokens: Tokens, words: list[Spelling]) -> bool:
    """Music draws a few unsure tokens from a model; even unclear speech draws many."""
    active = np.flatnonzero(speech.activity)
    seconds = (active[-1] - active[0]) * FRAME_SECONDS
    spoken = spoken_tokens(words)
    if seconds < _MUSIC_SECONDS or not 0 < len(spoken) < _FEWEST_TOKENS_A_SECOND * seconds:
        return False
    return bool(np.exp(tokens.scores[spoken, 0]).mean() < _GUESSED)


def make_segment(
    speech: Speech,
    tokens: Tokens,
    spellings: list[Spelling],
    description: ModelDescription,
    *,
    word_times: bool,
) -> Segment:
    offset = speech.piece.start / SAMPLE_RATE
    active = np.flatnonzero(speech.activity)
    start, end = active[0] * FRAME_SECONDS, (active[-1] + 1) * FRAME_SECONDS
    words = []
    if word_times and spellings:
        token_times = tokens.token_times[: len(tokens.ids) * TIMES_A_TOKEN].reshape(
            -1, TIMES_A_TOKEN
        )
        token_times = token_times.clip(0, len(speech.piece.samples) / SAMPLE_RATE)
        first = token_times[[word.first_token for word in spellings]]
        last = token_times[[word.last_token for word in spellings]]
        if description.exact_times:
            starts, ends = first[:, 0], last[:, 2]
        else:
            starts, ends = _fit_to_sound(first, last, speech.activity)
        start, end = min(start, starts[0]), max(end, ends[-1])
        probabilities = np.exp(tokens.scores[:, 0]).tolist()
        words = [
            Word(
                word.text,
                _clock(offset + begin),
                _clock(offset + finish),
                _sure(word, probabilities),
            )
            for word, begin, finish in zip(spellings, starts, ends, strict=True)
        ]
    times = _clock(offset + start), _clock(offset + end)
    return Segment(sentence(spellings), *times, words, **vars(tokens.labels))


def merge(segments: list[Segment]) -> Segment:
    words = [word for segment in segments for word in segment.words]
    text = join(segment.text for segment in segments)
    return replace(segments[0], text=text, end_seconds=segments[-1].end_seconds, words=words)


def _fit_to_sound(first: Doubles, last: Doubles, activity: Flags) -> tuple[Doubles, Doubles]:
    """CIF and CTC find each word's middle well and its edges badly, so pauses supply those.

    `first` and `last` hold the times of each word's first and last token.
    """
    active = np.flatnonzero(activity)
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


def _sure(word: Spelling, probabilities: list[float]) -> float:
    return round(min(probabilities[word.first_token : word.last_token + 1]), 3)


def _clock(seconds: float) -> float:
    return round(float(seconds), 3)
