"""Ways to follow a sentence while it is spoken."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

import numpy as np

from paraserve.arrays import SAMPLE_RATE, Floats
from paraserve.config import Config
from paraserve.errors import OverloadedError, ParaserveError
from paraserve.jobs import MARKS_A_TOKEN, Priority, Tokens
from paraserve.recognition.link import ModelLink
from paraserve.recognition.segmenter import Piece

Show = Callable[[ModelLink, Tokens, int], None]
"""Takes the open sentence's tokens so far, and the position that they cover."""

# An offline model starts again from the top each time, so it waits until the sentence has grown by
# a third. Its interims then cost at most four times its final.
_LEAST_GROWTH, _GROWTH_SHARE = SAMPLE_RATE * 6 // 10, 3


class Follower(Protocol):
    position: int
    """The position after the last sample pushed."""

    def push(self, samples: Floats) -> None: ...

    @property
    def ready(self) -> bool:
        """Whether `advance` has anything to do."""

    async def advance(self) -> None: ...

    def close(self) -> None: ...


class ChunkFollower:
    """Feeds a streaming model, from position `origin` on."""

    def __init__(self, model: ModelLink, origin: int, priority: Priority, show: Show) -> None:
        self.position = self._origin = origin
        self._model = model
        self._priority = priority
        self._show = show
        self._resources = contextlib.ExitStack()
        self._windows = self._resources.enter_context(model.stream())
        self._tokens = Tokens.join([])

    def push(self, samples: Floats) -> None:
        self._windows.push(samples)
        self.position += len(samples)

    @property
    def ready(self) -> bool:
        return self._windows.ready

    async def advance(self) -> None:
        while self._windows.ready:
            heard = await self._model.run(self._windows.take(), self._priority)
            self._tokens = Tokens.join([self._tokens, heard])
            self._show(self._model, self._tokens, self._origin + self._windows.consumed)

    async def finish(self, piece: Piece) -> Tokens:
        """The tokens of `piece`, with marks from its start. All that it heard was pushed.

        After a forced cut the model runs on undisturbed, and keeps the words beyond the cut.
        """
        await self.advance()
        if piece.forced:
            count = self._tokens_before((piece.end - self._origin) / SAMPLE_RATE)
        else:
            rest = [await self._model.run(chunk, self._priority) for chunk in self._windows.flush()]
            self._tokens = Tokens.join([self._tokens, *rest])
            count = len(self._tokens.ids)
        tokens, self._tokens = self._tokens.split(count)
        return replace(tokens, marks=tokens.marks - (piece.start - self._origin) / SAMPLE_RATE)

    def close(self) -> None:
        self._resources.close()

    def _tokens_before(self, seconds: float) -> int:
        middles = self._tokens.marks[1::MARKS_A_TOKEN]
        words = self._model.spell(self._tokens)
        if words and not words[-1].complete:
            words.pop()
        ends = [
            word.last_token + 1
            for word in words
            if not len(middles) or middles[word.first_token] < seconds
        ]
        return max(ends, default=0)


class RepeatFollower:
    """Runs an offline model on the sentence so far, when the engine has time to spare."""

    def __init__(self, model: ModelLink, origin: int, config: Config, show: Show) -> None:
        self.position = origin
        self._model = model
        self._config = replace(config, word_times=False)
        self._show = show
        self._packets: list[Floats] = []
        self._due = origin + 2 * _LEAST_GROWTH

    def push(self, samples: Floats) -> None:
        self._packets.append(samples)
        self.position += len(samples)

    @property
    def ready(self) -> bool:
        return self.position >= self._due

    async def advance(self) -> None:
        samples, end = np.concatenate(self._packets), self.position
        self._packets = [samples]
        self._due = end + max(_LEAST_GROWTH, len(samples) // _GROWTH_SHARE)
        with contextlib.suppress(OverloadedError):
            tokens = await self._model.hear(samples, Priority.SPARE, self._config)
            self._show(self._model, tokens, end)

    def close(self) -> None:
        pass


class InBackground:
    """Lets a follower fall behind, or fail, without holding up the stream's finals."""

    def __init__(self, follower: Follower) -> None:
        self._follower = follower
        self._task: asyncio.Task[None] | None = None
        self._failed = False
        self.position = follower.position

    def push(self, samples: Floats) -> None:
        self._follower.push(samples)
        self.position = self._follower.position

    @property
    def ready(self) -> bool:
        idle = not self._task or self._task.done()
        return idle and not self._failed and self._follower.ready

    async def advance(self) -> None:
        self._task = asyncio.create_task(self._advance())

    def close(self) -> None:
        if self._task:
            self._task.cancel()
        self._follower.close()

    async def _advance(self) -> None:
        try:
            await self._follower.advance()
        except ParaserveError:
            self._failed = True  # The engine has logged it; this sentence gets no more interims.
