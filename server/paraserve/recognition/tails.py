"""Where audio stops right after its last word, a model may drop that word or finish the phrase."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.messages.jobs import LONGEST_SAMPLES, TIMES_A_TOKEN, Tokens
from paraserve.text.words import Spelling

# Audio needs no tail if its last 0.3 s stay under a tenth of the peak of its last 3 s.
_QUIET_SAMPLES = SAMPLE_RATE * 3 // 10
_RECENT_SAMPLES = 3 * SAMPLE_RATE
_QUIET_FRACTION = 0.1
# No word fits into this much audio.
_LAST_SECONDS = 0.1
_UNSURE_LOG_PROBABILITY = -0.7


def with_tail(samples: Floats, seconds: float) -> Floats:
    """Adds that much silence, or as much as a model takes."""
    count = min(round(seconds * SAMPLE_RATE), LONGEST_SAMPLES - len(samples))
    return np.concatenate([samples, np.zeros(count, np.float32)]) if count > 0 else samples


def ends_quietly(samples: Floats) -> bool:
    levels = np.abs(samples[-_RECENT_SAMPLES:])
    return bool(levels[-_QUIET_SAMPLES:].max(initial=0) <= _QUIET_FRACTION * levels.max(initial=0))


def within_audio(
    tokens: Tokens, spell: Callable[[Tokens], Sequence[Spelling]], seconds: float
) -> Tokens:
    """Without the words that a transducer guessed after the audio's end, which is at `seconds`."""
    last_start = seconds - _LAST_SECONDS
    if not len(tokens.ids) or tokens.token_times[-1] < last_start:
        return tokens
    starts = tokens.token_times[::TIMES_A_TOKEN]
    # The first word stays, since a model may place a very short utterance late.
    late = (word for word in spell(tokens)[1:] if starts[word.first_token] >= last_start)
    for word in late:
        if tokens.scores[word.first_token : word.last_token + 1, 0].min() < _UNSURE_LOG_PROBABILITY:
            # A guess makes the model sure of the words that usually follow it, so those go too.
            tokens, _ = tokens.split(word.first_token)
            break
    return replace(tokens, token_times=np.minimum(tokens.token_times, seconds))
