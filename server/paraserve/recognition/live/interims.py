"""Decodes a sentence while it is still being spoken."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from paraserve.errors import ParaserveError
from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.messages.jobs import TIMES_PER_TOKEN, Tokens
from paraserve.recognition.drift import has_drifted, languages_to_keep, survey
from paraserve.recognition.live.endpointer import Endpoint
from paraserve.recognition.model_client import ModelClient
from paraserve.types import Config

Show = Callable[[ModelClient, Tokens, int], None]
"""Takes the open sentence's tokens so far, and the position that they cover."""

# An offline model starts again from the top for each interim, so it waits until the sentence has
# grown by a third. Its interims then cost at most four times its final.
_LEAST_GROWTH, _GROWTH_SHARE = SAMPLE_RATE * 6 // 10, 3


class StreamingInterimDecoder:
    """Feeds a streaming model, from position `origin` on."""

    def __init__(self, model: ModelClient, origin: int, show: Show | None) -> None:
        self.position = self._origin = origin
        """The position after the last sample given."""
        self._model = model
        self._show = show
        self._resources = contextlib.ExitStack()
        self._windows = self._resources.enter_context(model.stream())
        self._tokens = Tokens.join([])

    @property
    def wanted(self) -> int:
        """The sample position at which the next chunk is complete."""
        return self._origin + self._windows.end

    async def advance(self, samples: Floats) -> None:
        if len(samples):
            self._windows.push(samples)
        self.position += len(samples)
        while self._windows.ready:
            tokens = await self._model.run(self._windows.take())
            self._tokens = Tokens.join([self._tokens, tokens])
            if self._show:
                self._show(self._model, self._tokens, self._origin + self._windows.consumed)

    async def finish(self, ended: Endpoint) -> Tokens:
        """The tokens of `ended`, with times from its start.

        After a forced cut the model runs on undisturbed, and keeps the words beyond the cut.
        """
        await self.advance(ended.with_lookahead[self.position - ended.start :])
        if not ended.forced:
            chunks = self._windows.flush()
            rest = [await self._model.run(chunk, urgent=True) for chunk in chunks]
            self._tokens = Tokens.join([self._tokens, *rest])
        count = len(self._tokens.ids)
        if len(ended.with_lookahead) > len(ended.samples):
            count = self._tokens_before((ended.end - self._origin) / SAMPLE_RATE, ended.forced)
        tokens, self._tokens = self._tokens.split(count)
        return replace(
            tokens, token_times=tokens.token_times - (ended.start - self._origin) / SAMPLE_RATE
        )

    def close(self) -> None:
        self._resources.close()

    def _tokens_before(self, seconds: float, more_to_come: bool) -> int:
        middles = self._tokens.token_times[1::TIMES_PER_TOKEN]
        words = self._model.spell(self._tokens)
        if more_to_come and words and not words[-1].complete:
            words.pop()
        before = (word for word in words if not len(middles) or middles[word.first_token] < seconds)
        return max((word.last_token + 1 for word in before), default=0)


class OfflineInterimDecoder:
    """Runs an offline model on the whole sentence so far, whenever the engine has time."""

    def __init__(self, model: ModelClient, origin: int, config: Config, show: Show) -> None:
        self.position = self._origin = origin
        self.wanted = origin + 2 * _LEAST_GROWTH
        """The sample position at which the next interim is due."""
        self._model = model
        self._config = replace(config, written_numbers=False, word_times=False)
        self._show = show
        self._packets: list[Floats] = []
        self._interim: asyncio.Task[None] | None = None

    async def advance(self, samples: Floats) -> None:
        self._packets.append(samples)
        self.position += len(samples)
        if self.position >= self.wanted and (not self._interim or self._interim.done()):
            growth = max(_LEAST_GROWTH, (self.position - self._origin) // _GROWTH_SHARE)
            self.wanted = self.position + growth
            self._packets = [np.concatenate(self._packets)]
            self._interim = asyncio.create_task(self._offer(self._packets[0]))

    def close(self) -> None:
        if self._interim:
            self._interim.cancel()

    async def _offer(self, samples: Floats) -> None:
        # Refused under load; any other failure has been logged, and only costs an interim.
        with contextlib.suppress(ParaserveError):
            self._show(self._model, await self._decode(samples), self._origin + len(samples))

    async def _decode(self, samples: Floats) -> Tokens:
        model, config = self._model, self._config
        tokens = await model.decode(samples, config, optional=True)
        given = model.holdable(config.languages)
        if given:
            first = survey(tokens, model)
            languages = languages_to_keep(first, given, "")
            if has_drifted(first, await model.lexicon(languages)):
                return await model.decode(samples, config, held_to=languages, optional=True)
        return tokens


InterimDecoder = StreamingInterimDecoder | OfflineInterimDecoder
