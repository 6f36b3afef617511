"""Tells speech in another language from a model's drift into one. It is less sure of the drift."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from paraserve.messages.jobs import Tokens
from paraserve.recognition.model_client import ModelClient
from paraserve.text.lexicon import Lexicon
from paraserve.text.sentences import split_sentences
from paraserve.text.words import Spelling, sentence

SHORT_WORDS = 3
"""An answer of this many words says little about its language."""

_CLEAR_MEAN_LOG_PROBABILITY = -0.15
_GARBLED_MEAN_LOG_PROBABILITY = -0.5
_UNSURE_WORD_LOG_PROBABILITY = -0.3


class Survey(NamedTuple):
    """What a pass that was held to no language found."""

    tokens: Tokens
    words: list[Spelling]
    likely: list[str]
    """The language of each sentence that is not short."""
    clear: list[str]
    """Those of them that neither the text nor the model left in doubt."""


def survey(tokens: Tokens, model: ModelClient) -> Survey:
    words = model.spell(tokens)
    likely, clear = [], []
    for part in split_sentences(words, ""):
        if len(part) <= SHORT_WORDS:
            continue
        finding = model.identify(sentence(part))
        if finding.language:
            likely.append(finding.language)
        if finding.is_sure and _mean_score(part, tokens) >= _CLEAR_MEAN_LOG_PROBABILITY:
            clear.append(finding.language)
    return Survey(tokens, words, likely, clear)


def languages_to_keep(first: Survey, given: Sequence[str], usual: str) -> tuple[str, ...]:
    """It takes a clear sentence to overrule a caller. `usual` was spoken around this audio."""
    languages = [*given, *first.clear] if given else [usual, *first.likely]
    return tuple(sorted(filter(None, set(languages))))


def has_drifted(first: Survey, lexicon: Lexicon) -> bool:
    """Whether it has a foreign word that the model was unsure of."""
    scores = first.tokens.scores[:, 0].tolist()
    for word in first.words:
        score = sum(scores[word.first_token : word.last_token + 1])
        if score < _UNSURE_WORD_LOG_PROBABILITY and lexicon.is_foreign(word.text):
            return True
    return False


def is_garbled(words: Sequence[Spelling], tokens: Tokens) -> bool:
    """Holding makes any sentence look like its language, so only the scores show a failure."""
    return len(words) > SHORT_WORDS and _mean_score(words, tokens) < _GARBLED_MEAN_LOG_PROBABILITY


def _mean_score(words: Sequence[Spelling], tokens: Tokens) -> float:
    return fmean(tokens.scores[words[0].first_token : words[-1].last_token + 1, 0].tolist())
