"""Names the language that each sentence was spoken in, and finds those that nobody expected."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from paraserve.recognition.model_client import ModelClient
from paraserve.text.lexicon import Lexicon
from paraserve.text.sentences import split_sentences
from paraserve.text.word_tables import plain_words
from paraserve.text.words import Spelling, sentence

# Many short words, such as "ten" or "bravo", are only somewhat commoner in another language.
_FOREIGN_MARGIN_NATS = 3


class Labelled(NamedTuple):
    words: list[Spelling]
    language: str
    """Empty if the speech does not tell."""
    is_foreign: bool = False
    """To the caller's languages."""


@dataclass
class Labeller:
    """For one piece."""

    model: ModelClient
    detected: str
    """The language that the model itself named, if it can."""
    usual: str
    """The language of the latest speech that left no doubt."""
    expected: Lexicon | None
    """The caller's languages, if the model is held to them. They can cast doubt, but name none."""

    def label(self, turns: Iterable[list[Spelling]], *, by_sentence: bool) -> Iterator[Labelled]:
        for turn in turns:
            # Where a sentence ends depends on its language, so the turn's comes first.
            whole = self._label(turn)
            sentences = [*split_sentences(turn, whole.language)] if by_sentence else [turn]
            yield from map(self._label, sentences) if len(sentences) > 1 else [whole]

    def _label(self, words: list[Spelling]) -> Labelled:
        if self.detected:
            return Labelled(words, self.detected)
        text = sentence(words)
        finding = self.model.identify(text, self.usual)
        if finding.is_sure:
            self.usual = finding.language
        if not self.expected or finding.language in self.expected.languages:
            return Labelled(words, finding.language)
        if finding.is_sure or _is_mostly_foreign(text, self.expected):
            return Labelled(words, finding.language, is_foreign=True)
        # "Ten" is commoner in Polish, which is no reason to contradict a caller who said English.
        return Labelled(words, "")


def _is_mostly_foreign(text: str, lexicon: Lexicon) -> bool:
    """A foreign name or a loan inside a sentence is not worth a warning."""
    words = plain_words(text)
    foreign = [word for word in words if lexicon.is_foreign(word, _FOREIGN_MARGIN_NATS)]
    return 2 * len(foreign) > len(words)
