"""Decodes a sentence while it is still being spoken."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from paraserve.errors import ParaserveError
from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.messages.jobs import TIMES_PER_TOKEN, Chunk, Tokens
from paraserve.recognition.drift import has_drifted, languages_to_keep, survey
from paraserve.recognition.live.endpointer import Ended
from paraserve.recognition.model_client import ModelClient
from paraserve.types import Config

Show = Callable[[Tokens, int], None]
"""Takes the open sentence's tokens so far, and the position that they cover."""

# An offline model starts again from the top for each interim, so it waits until the sentence has
# grown by a third. Its interims then cost at most four times its final.
_GROWTH_DIVISOR = 3
_MIN_GROWTH_SAMPLES = SAMPLE_RATE * 6 // 10


class StreamingInterimDecoder:
    """Feeds a streaming model, from position `origin` on."""

    def __init__(self, model: ModelClient, origin: int, show: Show | None) -> None:
        self.position = origin
        """The position after the last sample given."""
        self._origin = origin
        self._model = model
        self._show = show
        self._resources = contextlib.ExitStack()
        self._windows = self._resources.enter_context(model.stream())
        self._waiting: deque[Chunk] = deque()
        """A chunk stays here until it has run, so that a refused one leaves no hole."""
        self._tokens = Tokens.join([])

    @property
    def wanted(self) -> int:
        """The position at which the next chunk is complete."""
        return self._origin + self._windows.end

    async def advance(self, samples: Floats) -> None:
        if len(samples):
            self._windows.push(samples)
        self.position += len(samples)
        while self._windows.ready:
            self._waiting.append(self._windows.take())
            await self._run_waiting(urgent=False)
            if self._show:
                self._show(self._tokens, self._origin + self._windows.consumed)

    async def finish(self, ended: Ended, rest: Floats) -> Tokens:
        """Takes the `rest` of a sentence, and gives its tokens, with times from its start.

        After a cut for length the model runs on undisturbed, and keeps the words beyond the cut.
        """
        await self.advance(rest)
        goes_on = ended.ended_by == "length"
        if not goes_on:
            self._waiting += self._windows.flush()
        await self._run_waiting(urgent=True)
        count = len(self._tokens.ids)
        if ended.lookahead_end > ended.end:
            count = self._count_tokens_before(ended.end)
        tokens, self._tokens = self._tokens.split(count)
        start_seconds = (ended.start - self._origin) / SAMPLE_RATE
        return replace(tokens, token_times=tokens.token_times - start_seconds)

    def close(self) -> None:
        self._resources.close()

    async def _run_waiting(self, *, urgent: bool) -> None:
        while self._waiting:
            tokens = await self._model.run(self._waiting[0], urgent=urgent)
            self._waiting.popleft()
            self._tokens = Tokens.join([self._tokens, tokens])

    def _count_tokens_before(self, cut: int) -> int:
        """Those of whole words. The last word may still be unfinished."""
        seconds = (cut - self._origin) / SAMPLE_RATE
        middles = self._tokens.token_times[1::TIMES_PER_TOKEN]
        words = self._model.spell(self._tokens)
        if words and not words[-1].complete:
            words.pop()
        before = (word for word in words if not len(middles) or middles[word.first_token] < seconds)
        return max((word.last_token + 1 for word in before), default=0)


class OfflineInterimDecoder:
    """Runs an offline model on the whole sentence so far, whenever the engine has time."""

    def __init__(
        self, model: ModelClient, origin: int, config: Config, show: Show, tasks: asyncio.TaskGroup
    ) -> None:
        self.position = origin
        """The position after the last sample given."""
        self.wanted = origin + 2 * _MIN_GROWTH_SAMPLES
        """The position at which the next interim is due."""
        self._origin = origin
        self._model = model
        self._config = replace(config, written_numbers=False, word_times=False)
        self._show = show
        self._tasks = tasks
        self._packets: list[Floats] = []
        self._interim: asyncio.Task[None] | None = None

    async def advance(self, samples: Floats) -> None:
        self._packets.append(samples)
        self.position += len(samples)
        is_busy = self._interim and not self._interim.done()
        if self.position >= self.wanted and not is_busy:
            growth = max(_MIN_GROWTH_SAMPLES, (self.position - self._origin) // _GROWTH_DIVISOR)
            self.wanted = self.position + growth
            self._packets = [np.concatenate(self._packets)]
            self._interim = self._tasks.create_task(self._offer(self._packets[0]))

    def close(self) -> None:
        if self._interim:
            self._interim.cancel()

    async def _offer(self, samples: Floats) -> None:
        # Refused under load. The engine has logged any other failure, which only costs an interim.
        with contextlib.suppress(ParaserveError):
            self._show(await self._decode(samples), self._origin + len(samples))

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
