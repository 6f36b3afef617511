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
from paraserve.recognition.tuning import TUNING, to_samples, to_seconds, to_vad_frames
from paraserve.text.words import WORD_START, Spelling

Decode = Callable[[Floats], Awaitable[Tokens]]


async def fill_skips(piece: Piece, tokens: Tokens, model: ModelClient, decode: Decode) -> Tokens:
    words, vocabulary = model.spell(tokens), model.description.vocabulary
    least_seconds = to_seconds(TUNING.min_skipped_ms if words else TUNING.min_word_ms)
    for index, frames in reversed([*find_skips(piece, tokens, words, least_seconds)]):
        found = await _decode_again(piece, frames, model, decode)
        if not found:
            continue
        if index > 0 and vocabulary[tokens.ids[index - 1, 0]] == WORD_START:
            index -= 1  # The next word's space is a token of its own, and stays with that word.
        before, after = tokens.split(index)
        tokens = Tokens.join([before, found, after])
    return tokens


def find_skips(
    piece: Piece, tokens: Tokens, words: list[Spelling], least_seconds: float
) -> Iterator[tuple[int, slice]]:
    """Each stretch of speech that has no words, after the index of the token that follows it."""
    least = least_seconds / FRAME_SECONDS
    margin = to_vad_frames(TUNING.skip_margin_ms)
    following = [*(word.first_token for word in words), len(tokens.ids)]
    for (start, end), index in zip(between_words(piece, tokens, words), following, strict=True):
        if end - start >= least:
            active = start + np.flatnonzero(piece.speech[start:end])
            sure_frames = (piece.speech[active] >= TUNING.sure_probability).sum()
            if sure_frames >= least and piece.sound[active].any():
                first, last = active[0] - margin, active[-1] + 1 + margin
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
    for noise_ms, noise_level in TUNING.skip_attempts:
        padding = min(to_samples(noise_ms), (LONGEST_SAMPLES - len(samples)) // 2)
        padded = np.pad(samples, padding)
        tokens = await decode(padded + _noise()[: len(padded)] * (samples.std() * noise_level))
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
