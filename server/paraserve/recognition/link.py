"""One model of the engine, as coroutines."""

import asyncio
import contextlib
import itertools
import os
import threading
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from paraserve import ctc
from paraserve.arrays import Floats
from paraserve.config import Config, Hotword
from paraserve.jobs import (
    EnginePort,
    Job,
    ModelCard,
    Outcome,
    Priority,
    Tokens,
    Utterance,
    Work,
)
from paraserve.text.hotwords import Booster, Phrases
from paraserve.text.words import Speller, Spelling
from paraserve.windows import Windows

# Unique among the processes that share an engine.
_ids = itertools.count(os.getpid() << 40)
# Recordings must not use up the state pool that admitted streams rely on.
_SLOTS_FOR_RECORDINGS = 16


class ModelLink:
    def __init__(self, engine: EnginePort, card: ModelCard) -> None:
        self.card = card
        self.info = card.info
        self._engine = engine
        self._borrowed_slots = asyncio.Semaphore(_SLOTS_FOR_RECORDINGS)
        self._speller = Speller(card.vocabulary)

    async def run(self, work: Work, priority: Priority, *, urgent: bool = False) -> Tokens:
        loop, thread = asyncio.get_running_loop(), threading.get_ident()
        result: asyncio.Future[Outcome] = loop.create_future()

        def deliver(outcome: Outcome) -> None:
            if not result.done():
                result.set_result(outcome)

        def reply(outcome: Outcome) -> None:
            if threading.get_ident() == thread:
                deliver(outcome)
            else:
                with contextlib.suppress(RuntimeError):  # The caller's loop may have closed.
                    loop.call_soon_threadsafe(deliver, outcome)

        job = Job(next(_ids), self.info.name, work, priority, urgent)
        self._engine.submit(job, reply)
        try:
            outcome = await result
        except asyncio.CancelledError:
            self._engine.cancel(job.id)
            raise
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def hear(
        self, samples: Floats, priority: Priority, config: Config, phrases: Phrases | None = None
    ) -> Tokens:
        """Decodes a finished piece of audio with either kind of model."""
        if not self.info.streaming:
            rows = self.card.ctc_blank is not None and bool(phrases)
            work = Utterance(
                samples,
                config.word_times,
                config.languages,
                config.written_numbers,
                rows,
                phrases if self.card.transducer else None,
            )
            heard = await self.run(work, priority)
            return replace(self.collapse(heard), rows=heard) if rows else heard
        async with self._borrowed_slots:
            with self.stream() as windows:
                windows.push(samples)
                return Tokens.join([await self.run(chunk, priority) for chunk in windows.flush()])

    @contextlib.contextmanager
    def stream(self) -> Iterator[Windows]:
        stream = next(_ids)
        try:
            yield Windows(stream, self.card.stacking)
        finally:
            self._engine.end_stream(stream)

    @cached_property
    def booster(self) -> Booster:
        return Booster(self.card.vocabulary, self.card.ctc_blank)

    def phrases(self, hotwords: tuple[Hotword, ...]) -> Phrases:
        return self.booster.prepare(hotwords)

    def collapse(self, rows: Tokens) -> Tokens:
        """A CTC model's tokens. Any other model's rows are its tokens already."""
        blank = self.card.ctc_blank
        return rows if blank is None else ctc.collapse(rows, blank, self.card.stacking.row_seconds)

    def spell(self, tokens: Tokens) -> list[Spelling]:
        # A streaming model cannot see the end, so an end token from it closes nothing.
        return self._speller.words(tokens.ids[:, 0].tolist(), stop_at_end=not self.info.streaming)
