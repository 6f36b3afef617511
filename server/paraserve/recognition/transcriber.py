"""Takes a piece to its segments: the model, hotwords, skipped speech, word times, readable text."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, TypeVar

import numpy as np

from paraserve.messages.jobs import Priority, Tokens
from paraserve.messages.phrases import Phrases
from paraserve.recognition.pieces import Piece
from paraserve.recognition.postprocessor import Postprocessor
from paraserve.recognition.routing import Route
from paraserve.recognition.segments import Timeline, split_sentences
from paraserve.recognition.skips import fill_skips, warn_of_skips
from paraserve.types import AudioWarning, Segment

T = TypeVar("T")


@dataclass(frozen=True)
class Transcriber:
    """For one request."""

    route: Route
    executor: Executor
    phrases: Phrases | None = None

    @classmethod
    async def open(cls, route: Route, executor: Executor) -> Self:
        """Refuses hotwords that the model cannot spell."""
        transcriber, hotwords = cls(route, executor), tuple(route.config.hotwords)
        if not hotwords:
            return transcriber
        return replace(
            transcriber, phrases=await transcriber.off_loop(route.finals.phrases, hotwords)
        )

    async def transcribe(
        self, piece: Piece, priority: Priority, tokens: Tokens | None = None, *, whole: bool = False
    ) -> tuple[list[Segment], list[AudioWarning]]:
        """`tokens` are the model's, if it has run already. `whole` gives at most one segment."""
        model, route = self.route.finals, self.route
        tokens = tokens or await self._decode(piece, priority)
        if self.phrases and not model.description.transducer:
            tokens = await self.off_loop(self._boost, tokens, self.phrases)
        words = model.spell(tokens)
        warnings = warn_of_skips(piece, tokens, words) if route.vad else []
        if not words:
            return [], warnings

        timeline = Timeline(piece, tokens, words, model.description)
        postprocessor = Postprocessor(route, priority)
        turns = [words] if whole else timeline.turns(punctuated=postprocessor.punctuates)
        parts = await asyncio.gather(*map(postprocessor.polish, turns))
        if postprocessor.punctuates and timeline.timed and not whole:
            parts = [each for turn in parts for each in split_sentences(turn)]
        return [
            timeline.segment(each, word_times=route.config.word_times) for each in parts
        ], warnings

    async def off_loop(self, function: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self.executor, function, *arguments)

    async def _decode(self, piece: Piece, priority: Priority) -> Tokens:
        model = self.route.finals
        config = replace(self.route.config, word_times=model.description.word_times)
        decode = partial(model.decode, priority=priority, config=config, phrases=self.phrases)
        tokens = await decode(piece.samples)
        if model.description.transducer:
            return await fill_skips(piece, tokens, model, decode)
        return tokens

    def _boost(self, tokens: Tokens, phrases: Phrases) -> Tokens:
        model, frames = self.route.finals, tokens.frames or tokens
        choices = model.booster.choose(frames.ids, frames.scores, phrases)[:, None]
        order = np.argsort(np.arange(frames.ids.shape[1]) != choices, axis=1, kind="stable")
        ids = np.take_along_axis(frames.ids, order, 1)
        scores = np.take_along_axis(frames.scores, order, 1)
        return model.collapse(replace(frames, ids=ids, scores=scores))
