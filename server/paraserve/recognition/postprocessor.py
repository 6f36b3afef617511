"""Makes words readable, as their caller asked: punctuation, then written numbers."""

from dataclasses import dataclass

from paraserve.messages.jobs import Priority, Sentence
from paraserve.recognition.model_client import ModelClient
from paraserve.recognition.routing import Route
from paraserve.text.numbers import write_numbers
from paraserve.text.punctuation import COMMA, QUESTION, STOP, add_punctuation
from paraserve.text.words import Spelling

# The punctuation model was made to see a few new words at a time, after an unfinished sentence.
_NEW_WORDS, _LONGEST_SENTENCE = 20, 200


@dataclass(frozen=True)
class Postprocessor:
    route: Route
    priority: Priority

    @property
    def punctuates(self) -> bool:
        """Whether the result has punctuation, from either model."""
        model, config = self.route.finals.description, self.route.config
        own = model.always_punctuated or (model.writes_text and config.written_numbers)
        return own or bool(self.route.punctuator)

    async def polish(self, words: list[Spelling]) -> list[Spelling]:
        if punctuator := self.route.punctuator:
            texts = [word.text for word in words]
            words = add_punctuation(
                words, await choose_punctuation(texts, punctuator, self.priority)
            )
        if self.route.config.written_numbers and not self.route.finals.description.writes_text:
            return write_numbers(words)
        return words


async def choose_punctuation(words: list[str], model: ModelClient, priority: Priority) -> list[int]:
    """One class for each word. A sentence is settled once words have been seen to follow it."""

    async def classify(end: int) -> list[int]:
        tokens = await model.run(Sentence(words[len(settled) : end]), priority)
        return list(tokens.ids[:, 0].tolist())

    settled: list[int] = []
    classes: list[int] = []
    for end in range(_NEW_WORDS, len(words) + _NEW_WORDS, _NEW_WORDS):
        classes = await classify(end)
        inner = range(len(classes) - 2, 0, -1)
        last = next((at for at in inner if classes[at] in (STOP, QUESTION)), 0)
        if not last and len(classes) >= _LONGEST_SENTENCE:
            last = next((at for at in inner if classes[at] == COMMA), 0)
            classes[last] = STOP if last else classes[last]
        if last:
            settled, classes = settled + classes[: last + 1], []
    return settled + (classes or await classify(len(words)))
