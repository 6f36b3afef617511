"""Makes words readable, as their caller asked: punctuation, then written numbers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from paraserve.messages.jobs import Sentence
from paraserve.recognition.model_client import ModelClient
from paraserve.recognition.routing import Route
from paraserve.text.numbers import write_numbers
from paraserve.text.punctuation import COMMA, QUESTION, STOP, add_punctuation
from paraserve.text.word_tables import UNLISTED
from paraserve.text.words import Spelling
from paraserve.types import AudioWarning

# The punctuation model was made to see a few new words at a time, after an unfinished sentence.
_NEW_WORDS = 20
_LONGEST_SENTENCE = 200


@dataclass(frozen=True)
class Postprocessor:
    """Each `language` is the one that was found in the words, or empty."""

    route: Route

    @property
    def punctuates(self) -> bool:
        """Whether the result has punctuation, from either model."""
        model, config = self.route.finals.description, self.route.config
        own = model.always_punctuated or (model.writes_text and config.written_numbers)
        return own or bool(self.route.punctuator)

    async def punctuate(self, words: list[Spelling]) -> list[Spelling]:
        punctuator = self.route.punctuator
        if not punctuator:
            return words
        texts = [word.text for word in words]
        return add_punctuation(words, await choose_punctuation(texts, punctuator))

    def write_numbers(self, words: list[Spelling], language: str) -> list[Spelling]:
        if self.route.config.written_numbers and self._can_write_numbers(language):
            return write_numbers(words)
        return words

    def warnings(self, words: list[Spelling], language: str, seconds: float) -> list[AudioWarning]:
        """For each option that does not work in this language."""
        messages = self._shortfalls(words, language)
        return [AudioWarning("option", each, seconds, seconds) for each in messages]

    def _languages(self, language: str) -> Sequence[str]:
        """Those that the words may be in. Empty if nothing is known."""
        if language:
            return [language]
        return self.route.config.languages or self.route.finals.description.languages

    def _can_write_numbers(self, language: str) -> bool:
        """By our rules. Routing has made sure that they suit a model that writes plain words."""
        model = self.route.finals.description
        if not model.always_punctuated:
            return not model.writes_text
        # English rules would misread other languages: "six euros" is French too.
        return set(self._languages(language)) == {"en"}

    def _shortfalls(self, words: list[Spelling], language: str) -> Iterator[str]:
        model, config = self.route.finals.description, self.route.config
        languages = self._languages(language)
        by_model_alone = model.always_punctuated and not self._can_write_numbers(language)
        if config.written_numbers and by_model_alone:
            if languages and "en" not in languages:
                yield f"written_numbers does nothing for {_either(languages)} with {model.name}."
            elif write_numbers(words) != words:
                yield (
                    "written_numbers did nothing where the speech is not known to be English."
                    " If it is, give en as the only language."
                )
        if self.route.punctuator:
            punctuator = self.route.punctuator.description
            known = set(punctuator.languages)
            if languages and known and known.isdisjoint(languages):
                names = _either(languages)
                yield f"{punctuator.name} does not know {names}, so the punctuation may be wrong."
        if model.drifts and not UNLISTED.isdisjoint(config.languages):
            names = _either(sorted(UNLISTED.intersection(config.languages)))
            yield f"{model.name} has no word list for {names}, so it keeps only to the alphabet."


def _either(languages: Sequence[str]) -> str:
    return " or ".join(languages)


async def choose_punctuation(words: list[str], model: ModelClient) -> list[int]:
    """One class for each word. A sentence is settled once words have been seen to follow it."""

    async def classify(end: int) -> list[int]:
        tokens = await model.run(Sentence(words[len(settled) : end]))
        return list(tokens.ids[:, 0].tolist())

    settled: list[int] = []
    classes: list[int] = []
    for end in range(_NEW_WORDS, len(words) + _NEW_WORDS, _NEW_WORDS):
        classes = await classify(end)
        inner = range(len(classes) - 2, 0, -1)
        last = next((at for at in inner if classes[at] in (STOP, QUESTION)), 0)
        if not last and len(classes) >= _LONGEST_SENTENCE:
            last = next((at for at in inner if classes[at] == COMMA), 0)
            if last:
                classes[last] = STOP
        if last:
            settled += classes[: last + 1]
            classes = []
    return settled + (classes or await classify(len(words)))
