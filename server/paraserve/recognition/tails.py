"""Where audio stops right after its last word, a model may drop that word or finish the phrase."""

from collections.abc import Callable, Sequence

import numpy as np

from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.messages.jobs import LONGEST_SAMPLES, TIMES_PER_TOKEN, Tokens
from paraserve.text.words import Spelling

# Audio needs no tail if its last 0.3 s stay under a tenth of the peak of its last 3 s.
_QUIET_SAMPLES = SAMPLE_RATE * 3 // 10
_RECENT_SAMPLES = 3 * SAMPLE_RATE
_QUIET_FRACTION = 0.1
# A word is a guess if only this much loud sound, and this much of any sound, follows its start.
_LAST_LOUD_SECONDS = 0.1
_LAST_FAINT_SECONDS = 0.35
_SILENT_FRACTION = 0.01
_UNSURE_LOG_PROBABILITY = -0.7


def with_tail(samples: Floats, seconds: float) -> Floats:
    """Adds that much silence, or as much as a model takes."""
    count = min(round(seconds * SAMPLE_RATE), LONGEST_SAMPLES - len(samples))
    return np.concatenate([samples, np.zeros(count, np.float32)]) if count > 0 else samples


def ends_quietly(samples: Floats) -> bool:
    levels = np.abs(samples[-_RECENT_SAMPLES:])
    return bool(levels[-_QUIET_SAMPLES:].max(initial=0) <= _QUIET_FRACTION * levels.max(initial=0))


def without_guesses(
    tokens: Tokens, spell: Callable[[Tokens], Sequence[Spelling]], samples: Floats
) -> Tokens:
    """Drops the words that a transducer was unsure of, and placed where the sound was over."""
    is_unsure = tokens.scores[:, 0] < _UNSURE_LOG_PROBABILITY
    if not is_unsure.any():
        return tokens
    starts, last_start = tokens.token_times[::TIMES_PER_TOKEN], _last_start_seconds(samples)
    # The first word stays, since a model may place a very short utterance late.
    late = (word for word in spell(tokens)[1:] if starts[word.first_token] >= last_start)
    for word in late:
        if is_unsure[word.first_token : word.last_token + 1].any():
            # A guess makes the model sure of the words that usually follow it, so those go too.
            return tokens.split(word.first_token)[0]
    return tokens


def _last_start_seconds(samples: Floats) -> float:
    levels = np.abs(samples[-_RECENT_SAMPLES:])

    def end_seconds(fraction: float) -> float:
        quiet_samples = int(np.argmax(levels[::-1] >= fraction * levels.max()))
        return (len(samples) - quiet_samples) / SAMPLE_RATE

    loud_end, faint_end = end_seconds(_QUIET_FRACTION), end_seconds(_SILENT_FRACTION)
    return max(loud_end - _LAST_LOUD_SECONDS, faint_end - _LAST_FAINT_SECONDS)
