"""Decodes again the speech that a transducer skipped, by a rule that depends on the audio alone.

Parakeet may answer clear speech with blanks, above all when it starts or ends abruptly. Added
noise around and under that speech brings the words back; silence around it often does not.
"""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from paraserve.audio.level import FRAME_SECONDS
from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.messages.jobs import LONGEST_SAMPLES, TIMES_PER_TOKEN, Tokens
from paraserve.recognition.model_client import ModelClient
from paraserve.recognition.pieces import Piece
from paraserve.text.words import WORD_START, Spelling

Decode = Callable[[Floats], Awaitable[Tokens]]

# Less speech than this between two words may be a breath, or the end of the first.
_SKIPPED_SECONDS = 0.7
# Repeated attempts would draw a word from any sound, so only speech that the VAD is sure of counts.
SURE_PROBABILITY = 0.9
SHORTEST_WORD_SECONDS = 0.1
# Kept on each side of the speech, for soft onsets.
_MARGIN_FRAMES = 8
# Each attempt's seconds of noise on either side, and the noise's level against the speech.
_ATTEMPTS = (1.0, 0.1), (0.5, 0.3), (2.0, 0.3), (1.0, 0.3), (3.0, 0.2)


async def fill_skips(piece: Piece, tokens: Tokens, model: ModelClient, decode: Decode) -> Tokens:
    words, vocabulary = model.spell(tokens), model.description.vocabulary
    least = _SKIPPED_SECONDS if words else SHORTEST_WORD_SECONDS
    for index, frames in reversed([*find_skips(piece, tokens, words, least)]):
        if found := await _decode_again(piece, frames, model, decode):
            # A word's space may be a token of its own.
            index -= index > 0 and vocabulary[tokens.ids[index - 1, 0]] == WORD_START
            before, after = tokens.split(index)
            tokens = Tokens.join([before, found, after])
    return tokens


def find_skips(
    piece: Piece, tokens: Tokens, words: list[Spelling], least_seconds: float
) -> Iterator[tuple[int, slice]]:
    """Each stretch of speech that has no words, after the index of the token that follows it."""
    least = least_seconds / FRAME_SECONDS
    following = [*(word.first_token for word in words), len(tokens.ids)]
    for (start, end), index in zip(between_words(piece, tokens, words), following, strict=True):
        if end - start >= least:
            active = start + np.flatnonzero(piece.speech[start:end])
            sure_frames = (piece.speech[active] >= SURE_PROBABILITY).sum()
            if sure_frames >= least and piece.sound[active].any():
                first, last = active[0] - _MARGIN_FRAMES, active[-1] + 1 + _MARGIN_FRAMES
                yield index, slice(max(start, first), min(end, last))


def between_words(piece: Piece, tokens: Tokens, words: list[Spelling]) -> list[tuple[int, int]]:
    """The frames at which the gap before each word starts and ends, and the one after the last."""
    frames = token_frames(tokens)
    starts = [0, *(frames[(word.last_token + 1) * TIMES_PER_TOKEN - 1] for word in words)]
    ends = [*(frames[word.first_token * TIMES_PER_TOKEN] for word in words), len(piece)]
    return [*zip(starts, ends, strict=True)]


def token_frames(tokens: Tokens) -> list[int]:
    """`token_times`, in the piece's frames."""
    frames: list[int] = np.rint(tokens.token_times.clip(0) / FRAME_SECONDS).astype(int).tolist()
    return frames


async def _decode_again(
    piece: Piece, frames: slice, model: ModelClient, decode: Decode
) -> Tokens | None:
    samples = piece[frames].samples
    for seconds, level in _ATTEMPTS:
        padding = min(round(seconds * SAMPLE_RATE), (LONGEST_SAMPLES - len(samples)) // 2)
        padded = np.pad(samples, padding)
        tokens = await decode(padded + _noise()[: len(padded)] * (samples.std() * level))
        if model.spell(tokens):
            token_times = (tokens.token_times - padding / SAMPLE_RATE).clip(
                0, len(samples) / SAMPLE_RATE
            )
            return replace(tokens, token_times=token_times + frames.start * FRAME_SECONDS)
    return None


@cache
def _noise() -> Floats:
    # numpy keeps this generator's stream the same in every version.
    return np.random.RandomState(0).standard_normal(LONGEST_SAMPLES).astype(np.float32)
