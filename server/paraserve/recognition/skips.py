"""Decodes again the speech that a transducer skipped, by a rule that depends on the audio alone.

Parakeet may answer clear speech with blanks, above all when it starts or ends abruptly. Added
noise around and under that speech brings the words back; silence around it often does not.
"""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from paraserve.audio.activity import FRAME_SECONDS
from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.messages.jobs import LONGEST_SAMPLES, TIMES_A_TOKEN, Tokens
from paraserve.recognition.model_client import ModelClient
from paraserve.recognition.segments import Speech
from paraserve.text.words import WORD_START

Decode = Callable[[Floats], Awaitable[Tokens]]

# Less sound than this between two words may be a breath, or the end of the first.
_SKIPPED_SECONDS = 0.8
# Kept on each side of the sound, for soft onsets.
_MARGIN_FRAMES = 5
# Each attempt's seconds of noise on either side, and the noise's level against the speech.
_ATTEMPTS = (1.0, 0.1), (0.5, 0.3), (2.0, 0.3), (1.0, 0.3), (3.0, 0.2)


async def fill_skips(speech: Speech, tokens: Tokens, model: ModelClient, decode: Decode) -> Tokens:
    for index, frames in reversed([*_find_skips(speech, tokens, model)]):
        if found := await _decode_again(speech, frames, model, decode):
            before, after = tokens.split(index)
            tokens = Tokens.join([before, found, after])
    return tokens


def _find_skips(speech: Speech, tokens: Tokens, model: ModelClient) -> Iterator[tuple[int, slice]]:
    """Each stretch of sound that has no words, after the index of the token that follows it."""
    words, vocabulary = model.spell(tokens), model.description.vocabulary
    frames = (
        np.rint(tokens.token_times.reshape(-1, TIMES_A_TOKEN) / FRAME_SECONDS).astype(int).tolist()
    )
    starts = [0, *(frames[word.last_token][-1] for word in words)]
    ends = [*(frames[word.first_token][0] for word in words), len(speech.activity)]
    following = [*(word.first_token for word in words), len(frames)]
    for start, end, index in zip(starts, ends, following, strict=True):
        active = start + np.flatnonzero(speech.activity[start:end])
        if len(active) * FRAME_SECONDS >= (_SKIPPED_SECONDS if words else FRAME_SECONDS):
            # A word's space may be a token of its own.
            index -= index > 0 and vocabulary[tokens.ids[index - 1, 0]] == WORD_START
            first, last = active[0] - _MARGIN_FRAMES, active[-1] + 1 + _MARGIN_FRAMES
            yield index, slice(max(start, first), min(end, last))


async def _decode_again(
    speech: Speech, frames: slice, model: ModelClient, decode: Decode
) -> Tokens | None:
    samples = speech.part(frames).piece.samples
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
