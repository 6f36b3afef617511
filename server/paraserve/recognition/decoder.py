"""Gives audio to the model for finals, with earlier speech ahead of it and silence after it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.messages.jobs import TIMES_PER_TOKEN, Tokens
from paraserve.messages.phrases import Phrases
from paraserve.recognition.routing import Route
from paraserve.recognition.tails import ends_quietly, with_tail, without_guesses

# A sentence this long is its own context.
_WITH_CONTEXT_SAMPLES = 12 * SAMPLE_RATE
# A model may place a word this much before its sound.
_EARLY_SECONDS = 0.1


@dataclass(frozen=True)
class Take:
    """One way to give the model some audio."""

    samples: Floats
    before: Floats | None = None
    """Earlier speech, as context."""
    tail_seconds: float | None = None
    """None gives it the model's usual tail, unless it ends in silence already."""


@dataclass(frozen=True)
class Decoder:
    route: Route
    phrases: Phrases | None
    optional: bool = False
    """Whether the engine may refuse its jobs for want of time."""

    async def decode(self, take: Take, held_to: Sequence[str] = ()) -> Tokens:
        """Gives the tokens of the take's own samples, with times from their start."""
        model = self.route.finals
        samples = take.samples
        max_context = _WITH_CONTEXT_SAMPLES - len(samples)
        if take.before is not None and max_context > 0:
            samples = np.concatenate([take.before[-max_context:], samples])
        tail_seconds = self.tail_seconds(take)
        config = replace(self.route.config, word_times=model.description.word_times)
        padded = with_tail(samples, tail_seconds)
        tokens = await model.decode(padded, config, self.phrases, held_to, optional=self.optional)
        if len(samples) > len(take.samples):
            tokens = self._after(tokens, (len(samples) - len(take.samples)) / SAMPLE_RATE)
        if tail_seconds:
            seconds = len(take.samples) / SAMPLE_RATE
            tokens = replace(tokens, token_times=np.minimum(tokens.token_times, seconds))
        if model.description.transducer and len(take.samples):
            tokens = without_guesses(tokens, model.spell, take.samples)
        return tokens

    async def decode_bare(self, samples: Floats) -> Tokens:
        """With neither context nor tail."""
        return await self.decode(Take(samples, tail_seconds=0))

    def tail_seconds(self, take: Take) -> float:
        if take.tail_seconds is not None:
            return take.tail_seconds
        usual = self.route.finals.description.tail_seconds
        return usual if usual and not ends_quietly(take.samples) else 0

    def _after(self, tokens: Tokens, seconds: float) -> Tokens:
        """The words from then on, with times from then."""
        middles = tokens.token_times[1::TIMES_PER_TOKEN]
        firsts = (word.first_token for word in self.route.finals.spell(tokens))
        later = (first for first in firsts if middles[first] >= seconds - _EARLY_SECONDS)
        _, rest = tokens.split(next(later, len(tokens.ids)))
        return replace(rest, token_times=(rest.token_times - seconds).clip(0))
