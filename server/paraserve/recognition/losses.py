"""Warns of sound that a model was given, and gave no words for."""

from collections.abc import Iterator

import numpy as np

from paraserve.audio.bursts import find_bursts, is_speech_like
from paraserve.audio.level import FRAME_SECONDS
from paraserve.audio.warnings import warning
from paraserve.messages.jobs import TIMES_PER_TOKEN, Tokens
from paraserve.recognition.pieces import Piece
from paraserve.recognition.skips import between_words, find_skips, token_frames
from paraserve.recognition.tuning import TUNING, to_seconds
from paraserve.text.words import Spelling
from paraserve.types import AudioWarning

# Between two words, it takes this much sure speech to show that some were lost.
_BETWEEN_WORDS_SECONDS = 1.5
# Inside a word any sound counts, since the VAD too loses track of a repeated syllable.
_INSIDE_A_WORD_FRAMES = 50
# Sound this near to a word's tokens may be part of that word.
_REACH_FRAMES = 25
_MIN_WORD_SECONDS = to_seconds(TUNING.min_word_ms)


def warn_of_losses(
    piece: Piece, tokens: Tokens, words: list[Spelling], *, at_a_cut: bool = False
) -> list[AudioWarning]:
    """`at_a_cut`, a short stretch with no words is no loss: they may be in the next sentence."""
    if words and not len(tokens.token_times):
        return []
    skips = [frames for _, frames in find_skips(piece, tokens, words, _BETWEEN_WORDS_SECONDS)]
    skips += _holes_in_words(piece, tokens, words)
    found = [warning("no-words", *piece.seconds(frames)) for frames in skips]
    if at_a_cut:
        return found
    for burst in _wordless_bursts(piece, tokens, words):
        if any(each.start < burst.stop and burst.start < each.stop for each in skips):
            continue
        if _sure_seconds(piece, burst) >= _MIN_WORD_SECONDS:
            found.append(warning("no-words", *piece.seconds(burst)))
        elif not words or is_speech_like(piece[burst].samples):
            found.append(warning("not-speech", *piece.seconds(burst)))
    if not words and not found:
        # In loud noise, too little of a word stands out to make a burst.
        faint = find_skips(piece, tokens, words, _MIN_WORD_SECONDS)
        found = [warning("no-words", *piece.seconds(frames)) for _, frames in faint]
    return sorted(found, key=lambda each: each.start_seconds)


def _holes_in_words(piece: Piece, tokens: Tokens, words: list[Spelling]) -> Iterator[slice]:
    """A number is one word, in which a model may skip a run of the same digit."""
    frames = token_frames(tokens)
    for word in words:
        for token in range(word.first_token + 1, word.last_token + 1):
            hole = slice(frames[token * TIMES_PER_TOKEN - 1], frames[token * TIMES_PER_TOKEN])
            if np.count_nonzero(piece.sound[hole]) >= _INSIDE_A_WORD_FRAMES:
                yield hole


def _wordless_bursts(piece: Piece, tokens: Tokens, words: list[Spelling]) -> Iterator[slice]:
    for index, (start, end) in enumerate(between_words(piece, tokens, words)):
        first = start + _REACH_FRAMES if index > 0 else start
        last = end - _REACH_FRAMES if index < len(words) else end
        if first < last:
            for burst in find_bursts(piece.sound[first:last]):
                yield slice(first + burst.start, first + burst.stop)


def _sure_seconds(piece: Piece, frames: slice) -> float:
    return int((piece.speech[frames] >= TUNING.sure_probability).sum()) * FRAME_SECONDS
