"""Turns a piece's tokens into the text that its caller asked for."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, TypeVar

import numpy as np

from paraserve.messages.jobs import Priority, Sentence, Tokens
from paraserve.messages.phrases import Phrases
from paraserve.recognition.model_client import ModelClient
from paraserve.recognition.routing import Route
from paraserve.recognition.segments import Speech, is_guesswork, make_segment
from paraserve.recognition.skips import fill_skips
from paraserve.text.numbers import write_numbers
from paraserve.text.punctuation import COMMA, QUESTION, STOP, add_punctuation
from paraserve.text.words import Spelling
from paraserve.types import Config, Segment

T = TypeVar("T")

# The punctuation model was made to see a few new words at a time, after an unfinished sentence.
_NEW_WORDS, _LONGEST_SENTENCE = 20, 200


@dataclass(frozen=True)
class Postprocessor:
    route: Route
    executor: Executor
    phrases: Phrases | None = None

    @classmethod
    async def open(cls, route: Route, executor: Executor) -> Self:
        """Refuses hotwords that the model cannot spell."""
        postprocessor, hotwords = cls(route, executor), tuple(route.config.hotwords)
        if not hotwords:
            return postprocessor
        return replace(
            postprocessor, phrases=await postprocessor.off_loop(route.finals.phrases, hotwords)
        )

    async def recognize(self, speech: Speech, priority: Priority) -> Segment:
        tokens = await self.decode(speech, priority, self.route.config)
        return await self.segment(speech, tokens, priority)

    async def decode(self, speech: Speech, priority: Priority, config: Config) -> Tokens:
        model = self.route.finals
        decode = partial(model.decode, priority=priority, config=config, phrases=self.phrases)
        tokens = await decode(speech.piece.samples)
        return (
            await fill_skips(speech, tokens, model, decode)
            if model.description.transducer
            else tokens
        )

    async def segment(self, speech: Speech, tokens: Tokens, priority: Priority) -> Segment:
        model, config = self.route.finals, self.route.config
        words = model.spell(tokens)
        if is_guesswork(speech, tokens, words):
            words = []
        elif self.phrases and not model.description.transducer:
            tokens = await self.off_loop(self._boost, tokens, self.phrases)
            words = model.spell(tokens)
        if words and (punctuator := self.route.punctuator):
            classes = await choose_punctuation([word.text for word in words], punctuator, priority)
            words = await self.off_loop(self._polish, words, classes)
        elif words and self._writes_numbers:
            words = await self.off_loop(write_numbers, words)
        return make_segment(speech, tokens, words, model.description, word_times=config.word_times)

    async def off_loop(self, function: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self.executor, function, *arguments)

    @property
    def _writes_numbers(self) -> bool:
        return self.route.config.written_numbers and not self.route.finals.description.writes_text

    def _polish(self, words: list[Spelling], classes: list[int]) -> list[Spelling]:
        marked = add_punctuation(words, classes)
        return write_numbers(marked) if self._writes_numbers else marked

    def _boost(self, tokens: Tokens, phrases: Phrases) -> Tokens:
        model, frames = self.route.finals, tokens.frames or tokens
        choices = model.booster.choose(frames.ids, frames.scores, phrases)[:, None]
        order = np.argsort(np.arange(frames.ids.shape[1]) != choices, axis=1, kind="stable")
        ids, scores = (np.take_along_axis(each, order, 1) for each in (frames.ids, frames.scores))
        return model.collapse(replace(frames, ids=ids, scores=scores))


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
