"""One model of the engine, as coroutines."""

import asyncio
import contextlib
import itertools
import os
import threading
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from paraserve.errors import NotFiniteError
from paraserve.messages import ctc
from paraserve.messages.arrays import Floats
from paraserve.messages.description import ModelDescription
from paraserve.messages.jobs import EnginePort, Job, Outcome, Priority, Tokens, Utterance, Work
from paraserve.messages.phrases import Phrases
from paraserve.messages.windows import Windows
from paraserve.text.hotwords import Booster
from paraserve.text.words import Speller, Spelling
from paraserve.types import Config, Hotword

# Unique among the processes that share an engine.
_ids = itertools.count(os.getpid() << 40)
# Recordings must not use up the state pool that admitted streams rely on.
_SLOTS_FOR_RECORDINGS = 16


class ModelClient:
    def __init__(self, engine: EnginePort, description: ModelDescription) -> None:
        self.description = description
        self._engine = engine
        self._borrowed_slots = asyncio.Semaphore(_SLOTS_FOR_RECORDINGS)
        self._speller = Speller(description.vocabulary)

    async def run(self, work: Work, priority: Priority, *, urgent: bool = False) -> Tokens:
        tokens: Tokens = await self.submit(work, priority, urgent=urgent)
        if not np.isfinite(tokens.scores[:, 0]).all():
            raise NotFiniteError
        return tokens

    async def submit(self, work: Work, priority: Priority, *, urgent: bool = False) -> Any:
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

        job = Job(next(_ids), self.description.name, work, priority, urgent)
        self._engine.submit(job, reply)
        try:
            outcome = await result
        except asyncio.CancelledError:
            self._engine.cancel(job.id)
            raise
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def decode(
        self, samples: Floats, priority: Priority, config: Config, phrases: Phrases | None = None
    ) -> Tokens:
        """Decodes a finished piece of audio with either kind of model."""
        if not self.description.streaming:
            frames = self.description.ctc_blank is not None and bool(phrases)
            work = Utterance(
                samples,
                config.word_times,
                config.languages,
                config.written_numbers,
                frames,
                phrases if self.description.transducer else None,
            )
            tokens = await self.run(work, priority)
            return replace(self.collapse(tokens), frames=tokens) if frames else tokens
        async with self._borrowed_slots:
            with self.stream() as windows:
                windows.push(samples)
                return Tokens.join([await self.run(chunk, priority) for chunk in windows.flush()])

    @contextlib.contextmanager
    def stream(self) -> Iterator[Windows]:
        stream = next(_ids)
        try:
            yield Windows(stream, self.description.frame_rate)
        finally:
            self._engine.end_stream(stream)

    @cached_property
    def booster(self) -> Booster:
        return Booster(self.description.vocabulary, self.description.ctc_blank)

    def phrases(self, hotwords: tuple[Hotword, ...]) -> Phrases:
        return self.booster.prepare(hotwords)

    def collapse(self, frames: Tokens) -> Tokens:
        """A CTC model's tokens. Any other model's frames are its tokens already."""
        blank = self.description.ctc_blank
        return (
            frames
            if blank is None
            else ctc.collapse(frames, blank, self.description.frame_rate.frame_seconds)
        )

    def spell(self, tokens: Tokens) -> list[Spelling]:
        # A streaming model cannot see the end, so an end token from it closes nothing.
        return self._speller.words(
            tokens.ids[:, 0].tolist(), stop_at_end=not self.description.streaming
        )
