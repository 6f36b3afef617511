"""Decodes audio again where a model that drifts between languages was unsure of it.

The first pass is free, and so shows what is clearly spoken. The second is held to those languages
and to the ones that are expected. A short answer is also tried with other tails, since a model that
is unsure of one often hears it differently with each.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.messages.jobs import Tokens
from paraserve.recognition.decoder import Decoder, Take
from paraserve.recognition.drift import SHORT_WORDS, Survey, has_drifted, languages_to_keep, survey
from paraserve.tasks import gather
from paraserve.text.lexicon import Lexicon
from paraserve.text.words import sentence

_SHORT_SAMPLES = 6 * SAMPLE_RATE
_GOOD_SCORE = -1.5
_TAILS_SECONDS = 0.0, 0.4, 0.8


@dataclass(frozen=True)
class SecondPass:
    decoder: Decoder
    usual: str
    """The language that was spoken around this audio, or empty."""

    async def decode(self, samples: Floats) -> Tokens:
        """Both passes, for audio that needs no tail."""
        take = Take(samples, tail_seconds=0)
        first = survey(await self.decoder.decode(take), self.decoder.route.finals)
        return await self.improve(take, first)

    async def improve(self, take: Take, first: Survey) -> Tokens:
        if not first.words:
            return first.tokens
        model = self.decoder.route.finals
        given = model.holdable(self.decoder.route.config.languages)
        languages = languages_to_keep(first, given, self.usual)
        lexicon = await model.lexicon(languages) if languages else None
        if len(first.words) <= SHORT_WORDS and len(take.samples) <= _SHORT_SAMPLES:
            return await self._improve_short(take, first.tokens, lexicon)
        if lexicon and has_drifted(first, lexicon):
            return self._best([first.tokens, await self.decoder.decode(take, languages)], lexicon)
        return first.tokens

    async def _improve_short(self, take: Take, best: Tokens, lexicon: Lexicon | None) -> Tokens:
        languages = lexicon.languages if lexicon else ()
        if lexicon and self._score(best, lexicon) < _GOOD_SCORE:
            best = self._best([best, await self.decoder.decode(take, languages)], lexicon)
        if self._score(best, lexicon) < _GOOD_SCORE:
            tried = self.decoder.tail_seconds(take)
            takes = [replace(take, tail_seconds=each) for each in _TAILS_SECONDS if each != tried]
            others = await gather([self.decoder.decode(each, languages) for each in takes])
            best = self._best([best, *others], lexicon)
        return best

    def _best(self, results: Sequence[Tokens], lexicon: Lexicon | None) -> Tokens:
        """A hotword costs a result some of its score, so one that has it goes first."""
        with_words = filter(self.decoder.route.finals.spell, results)
        return max(with_words, key=lambda each: (self._bonus(each), self._score(each, lexicon)))

    def _bonus(self, tokens: Tokens) -> float:
        model, phrases = self.decoder.route.finals, self.decoder.phrases
        return model.booster.bonus(tokens.ids[:, 0], phrases) if phrases else 0

    def _score(self, tokens: Tokens, lexicon: Lexicon | None) -> float:
        """The tokens' log-probability, less the cost of the words."""
        cost = lexicon.cost(sentence(self.decoder.route.finals.spell(tokens))) if lexicon else 0
        return float(tokens.scores[:, 0].sum()) - cost
