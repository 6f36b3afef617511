"""Decodes a piece again where a model that drifts between languages was unsure of it.

The first pass is free, and so shows what is clearly spoken. The second is held to those languages
and to the ones that are expected. A short answer is also tried with other tails, since a model that
is unsure of one often hears it differently with each.
"""

from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from typing import Protocol

from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.messages.jobs import Tokens
from paraserve.messages.phrases import Phrases
from paraserve.process import gather
from paraserve.recognition.model_client import ModelClient
from paraserve.text.lexicon import Lexicon
from paraserve.text.sentences import split_sentences
from paraserve.text.words import Spelling, sentence, spoken_tokens

# A sentence that drifted can look like a foreign one, but the model is less sure of its tokens.
_CLEAR_MEAN_LOG_PROBABILITY = -0.15
_UNSURE_WORD_LOG_PROBABILITY = -0.3
_SHORT_WORDS = 3
_SHORT_SAMPLES = 6 * SAMPLE_RATE
_GOOD_SCORE = -1.5
_OTHER_TAILS_SECONDS = 0.0, 0.8


class Decode(Protocol):
    def __call__(self, samples: Floats, *, tail_seconds: float | None = None) -> Awaitable[Tokens]:
        """Held to the languages. With no tail given, it has the model's usual one."""


def clear_languages(tokens: Tokens, model: ModelClient) -> list[str]:
    """Of each sentence that is long enough to tell, and that the model was sure of."""
    languages = []
    for words in split_sentences(model.spell(tokens), ""):
        finding = model.identify(sentence(words))
        if finding.is_sure:
            mean = tokens.scores[spoken_tokens(words), 0].mean()
            if mean >= _CLEAR_MEAN_LOG_PROBABILITY:
                languages.append(finding.language)
    return languages


@dataclass(frozen=True)
class SecondPass:
    model: ModelClient
    decode: Decode
    lexicon: Lexicon | None
    """None if no language is known."""
    phrases: Phrases | None

    async def improve(self, samples: Floats, first: Tokens) -> Tokens:
        words = self.model.spell(first)
        if not words:
            return first
        if len(words) <= _SHORT_WORDS and len(samples) <= _SHORT_SAMPLES:
            return await self._improve_short(samples, first)
        if any(self._has_drifted(word, first) for word in words):
            return self._best([first, await self.decode(samples)])
        return first

    async def _improve_short(self, samples: Floats, first: Tokens) -> Tokens:
        best = first
        if self.lexicon and self._score(best) < _GOOD_SCORE:
            best = self._best([best, await self.decode(samples)])
        if self._score(best) < _GOOD_SCORE:
            others = [self.decode(samples, tail_seconds=each) for each in _OTHER_TAILS_SECONDS]
            best = self._best([best, *await gather(others)])
        return best

    def _has_drifted(self, word: Spelling, tokens: Tokens) -> bool:
        if not self.lexicon:
            return False
        score = tokens.scores[word.first_token : word.last_token + 1, 0].sum()
        return bool(score < _UNSURE_WORD_LOG_PROBABILITY) and self.lexicon.is_foreign(word.text)

    def _best(self, results: Sequence[Tokens]) -> Tokens:
        """A hotword costs a result some of its score, so one that has it goes first."""
        with_words = filter(self.model.spell, results)
        return max(with_words, key=lambda each: (self._bonus(each), self._score(each)))

    def _bonus(self, tokens: Tokens) -> float:
        return self.model.booster.bonus(tokens.ids[:, 0], self.phrases) if self.phrases else 0

    def _score(self, tokens: Tokens) -> float:
        """The tokens' log-probability, less the cost of the words."""
        cost = self.lexicon.cost(sentence(self.model.spell(tokens))) if self.lexicon else 0
        return float(tokens.scores[:, 0].sum()) - cost
