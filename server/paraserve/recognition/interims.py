"""Ways to follow a sentence while it is spoken: for interims, and to learn where its words stop.

Music and chatter never pause, so only the model can tell that the speaker has.
"""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

import numpy as np

from paraserve.errors import ParaserveError
from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.messages.jobs import TIMES_A_TOKEN, Priority, Tokens
from paraserve.messages.windows import RIGHT_FRAMES
from paraserve.recognition.endpointer import Piece
from paraserve.recognition.islands import CLOSE_SECONDS, find_islands
from paraserve.recognition.model_client import ModelClient
from paraserve.types import Config

Show = Callable[[ModelClient, Tokens, int], None]
"""Takes the open sentence's tokens so far, and the position that they cover."""

# An offline model starts again from the top for each interim, so it waits until the sentence has
# grown by a third. Its interims then cost at most four times its final.
_LEAST_GROWTH, _GROWTH_SHARE = SAMPLE_RATE * 6 // 10, 3
# The samples before the pause that are heard, and the confidence that a short word needs in them.
# An excerpt is cheap but easily misheard, so a longer one has to confirm a stop.
_GLANCE, _SECOND_LOOK = (SAMPLE_RATE * 7 // 10, 0.9), (5 * SAMPLE_RATE, 0.7)
_MOST_STRAY_TOKENS = 5
_PROBE_GAP = SAMPLE_RATE * 3 // 10


class InterimDecoder(Protocol):
    position: int
    """The position after the last sample given."""

    @property
    def wanted(self) -> int:
        """The sample position at which its next chunk is complete."""

    async def advance(self, samples: Floats) -> None: ...

    async def words_stopped(self) -> int | None:
        """The position after the last word, once its `quiet` samples have followed with no word."""

    def close(self) -> None: ...


class StreamingInterimDecoder:
    """Feeds a streaming model, from position `origin` on."""

    def __init__(self, model: ModelClient, origin: int, quiet: int, show: Show | None) -> None:
        self.position = self._origin = origin
        self._model = model
        self._show = show
        self._resources = contextlib.ExitStack()
        self._windows = self._resources.enter_context(model.stream())
        self._tokens = Tokens.join([])
        self._quiet = quiet + round(
            RIGHT_FRAMES * model.description.frame_rate.frame_seconds * SAMPLE_RATE
        )

    @property
    def wanted(self) -> int:
        return self._origin + self._windows.end if self._words_end is None else self.position

    async def advance(self, samples: Floats) -> None:
        if len(samples):
            self._windows.push(samples)
        self.position += len(samples)
        while self._windows.ready:
            tokens = await self._model.run(self._windows.take(), Priority.LIVE)
            self._tokens = Tokens.join([self._tokens, tokens])
            if self._show:
                self._show(self._model, self._tokens, self._origin + self._windows.consumed)

    async def words_stopped(self) -> int | None:
        return self._words_end

    async def finish(self, piece: Piece) -> Tokens:
        """The tokens of `piece`, with times from its start.

        After a forced cut the model runs on undisturbed, and keeps the words beyond the cut.
        """
        await self.advance(piece.with_lookahead[self.position - piece.start :])
        if not piece.forced:
            chunks = self._windows.flush()
            rest = [await self._model.run(chunk, Priority.LIVE, urgent=True) for chunk in chunks]
            self._tokens = Tokens.join([self._tokens, *rest])
        count = len(self._tokens.ids)
        if len(piece.with_lookahead) > len(piece.samples):
            count = self._tokens_before((piece.end - self._origin) / SAMPLE_RATE, piece.forced)
        tokens, self._tokens = self._tokens.split(count)
        return replace(
            tokens, token_times=tokens.token_times - (piece.start - self._origin) / SAMPLE_RATE
        )

    def close(self) -> None:
        self._resources.close()

    @property
    def _words_end(self) -> int | None:
        if len(self._tokens.token_times) < TIMES_A_TOKEN:
            return None
        end = round(float(self._tokens.token_times[-1]) * SAMPLE_RATE)
        return self._origin + end if end + self._quiet <= self._windows.consumed else None

    def _tokens_before(self, seconds: float, more_to_come: bool) -> int:
        middles = self._tokens.token_times[1::TIMES_A_TOKEN]
        words = self._model.spell(self._tokens)
        if more_to_come and words and not words[-1].complete:
            words.pop()
        before = (word for word in words if not len(middles) or middles[word.first_token] < seconds)
        return max((word.last_token + 1 for word in before), default=0)


class OfflineInterimDecoder:
    """Runs an offline model again and again: on the last moments, and for interims on it all."""

    wanted = 0

    def __init__(
        self, model: ModelClient, origin: int, quiet: int, config: Config, show: Show | None
    ) -> None:
        self.position = self._origin = origin
        self._model = model
        self._quiet = quiet
        self._config = replace(config, written_numbers=False)
        self._show = show
        self._packets: list[Floats] = []
        self._interim: asyncio.Task[None] | None = None
        self._interim_due = origin + 2 * _LEAST_GROWTH
        self._word_end: int | None = None
        self._probe_due: int | None = None

    async def advance(self, samples: Floats) -> None:
        self._packets += [samples] if len(samples) else []
        self.position += len(samples)
        idle = not self._interim or self._interim.done()
        if self._show and idle and self.position >= self._interim_due:
            growth = max(_LEAST_GROWTH, self._length // _GROWTH_SHARE)
            self._interim_due = self.position + growth
            self._interim = asyncio.create_task(self._offer(self._show, self._samples()))

    async def words_stopped(self) -> int | None:
        quiet = self._quiet
        if not self._model.description.word_times or self.position < (
            self._probe_due or self._origin + quiet
        ):
            return None
        looks = {min(self._length, quiet + more): sure for more, sure in (_GLANCE, _SECOND_LOOK)}
        for length, sure in looks.items():
            self._word_end = await self._last_word_end(length, sure) or self._word_end
            self._probe_due = (self._word_end or self.position) + quiet
            if self._probe_due > self.position:
                return None
        self._probe_due = self.position + _PROBE_GAP
        return self._word_end

    def close(self) -> None:
        if self._interim:
            self._interim.cancel()

    @property
    def _length(self) -> int:
        return self.position - self._origin

    async def _last_word_end(self, length: int, sure: float) -> int | None:
        """Judged by the last `length` samples."""
        config = replace(self._config, word_times=True)
        tokens = await self._model.decode(self._samples()[-length:], Priority.LIVE, config)
        for island in reversed(find_islands(tokens, self._model, CLOSE_SECONDS)):
            few = island.short and len(island.probabilities) <= _MOST_STRAY_TOKENS
            if not few or island.confidence >= sure:
                return self.position - length + round(island.end_seconds * SAMPLE_RATE)
        return None

    def _samples(self) -> Floats:
        self._packets = [np.concatenate(self._packets)]
        return self._packets[0]

    async def _offer(self, show: Show, samples: Floats) -> None:
        # Refused under load; any other failure has been logged, and only costs an interim.
        with contextlib.suppress(ParaserveError):
            config = replace(self._config, word_times=False)
            tokens = await self._model.decode(samples, Priority.SPARE, config)
            show(self._model, tokens, self._origin + len(samples))
