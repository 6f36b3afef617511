"""One model of the engine, as coroutines."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from paraserve.errors import NotFiniteError
from paraserve.limits.lease import Lease, ids
from paraserve.messages import ctc
from paraserve.messages.arrays import Floats
from paraserve.messages.description import ModelDescription, ModelKind
from paraserve.messages.jobs import EnginePort, Job, Outcome, Priority, Tokens, Utterance, Work
from paraserve.messages.phrases import Phrases
from paraserve.messages.windows import Windows
from paraserve.text import word_tables
from paraserve.text.hotwords import Booster
from paraserve.text.identification import Finding, are_european, identify
from paraserve.text.languages import LANGUAGES
from paraserve.text.lexicon import Lexicon
from paraserve.text.words import Speller, Spelling
from paraserve.types import Config

# Recordings must not use up the rows of model state that admitted streams rely on.
_SLOTS_FOR_RECORDINGS = 16


class ServedModel:
    """What all calls to one model share."""

    def __init__(self, engine: EnginePort, description: ModelDescription) -> None:
        self.engine = engine
        self.description = description
        self.borrowed_slots = asyncio.Semaphore(_SLOTS_FOR_RECORDINGS)
        self.speller = Speller(description.vocabulary)
        if are_european(self.candidates):
            word_tables.load()  # Every result needs them, so no call should wait for them.

    @property
    def candidates(self) -> Sequence[str]:
        """The languages that its text may be in."""
        return tuple(LANGUAGES) if self.description.drifts else self.description.languages

    @cached_property
    def booster(self) -> Booster:
        return Booster(self.description.vocabulary, self.description.ctc_blank)


class ModelClient:
    """For one call."""

    def __init__(self, served: ServedModel, lease: Lease) -> None:
        self.description = served.description
        self._served = served
        self._engine = served.engine
        self._lease = lease
        self._spelled: Tokens | None = None
        self._words: list[Spelling] = []

    async def run(self, work: Work, *, optional: bool = False, urgent: bool = False) -> Tokens:
        tokens: Tokens = await self.submit(work, optional=optional, urgent=urgent)
        if not np.isfinite(tokens.scores[:, 0]).all():
            raise NotFiniteError
        return tokens

    async def submit(self, work: Work, *, optional: bool = False, urgent: bool = False) -> Any:
        """An optional job is refused unless it can start at once. An urgent one goes first."""
        lease = self._lease
        lease.check_not_revoked()
        loop = asyncio.get_running_loop()
        thread = threading.get_ident()
        result: asyncio.Future[tuple[Outcome | None, float]] = loop.create_future()

        def deliver(outcome: Outcome | None, seconds: float) -> None:
            if not result.done():
                result.set_result((outcome, seconds))

        def reply(outcome: Outcome | None, seconds: float) -> None:
            if threading.get_ident() == thread:
                deliver(outcome, seconds)
            else:
                with contextlib.suppress(RuntimeError):  # The caller's loop may have closed.
                    loop.call_soon_threadsafe(deliver, outcome, seconds)

        started = time.monotonic()
        priority = Priority.SPARE if optional else lease.priority
        job = Job(next(ids), self.description.name, work, priority, urgent, lease.caller, lease.id)
        self._engine.submit(job, reply)
        try:
            outcome, seconds = await result
        except asyncio.CancelledError:
            self._engine.cancel(job.id)
            raise
        lease.usage.model_seconds += seconds
        lease.usage.queue_seconds += time.monotonic() - started - seconds
        lease.check_not_revoked()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def decode(
        self,
        samples: Floats,
        config: Config,
        phrases: Phrases | None = None,
        held_to: Sequence[str] = (),
        *,
        optional: bool = False,
    ) -> Tokens:
        """Decodes a finished piece of audio with either kind of model.

        Holding a transducer to languages is slow, so it goes by `held_to` and not by the config.
        """
        if self.description.kind is not ModelKind.STREAMING:
            frames = self.description.ctc_blank is not None and bool(phrases)
            work = Utterance(
                samples,
                config.word_times,
                held_to if self.description.transducer else config.languages,
                config.written_numbers,
                frames,
                phrases if self.description.transducer else None,
            )
            tokens = await self.run(work, optional=optional)
            return replace(self.collapse(tokens), frames=tokens) if frames else tokens
        async with self._served.borrowed_slots:
            with self.stream() as windows:
                windows.push(samples)
                parts = [await self.run(chunk, optional=optional) for chunk in windows.flush()]
                return Tokens.join(parts)

    def identify(self, text: str, usual: str = "") -> Finding:
        return identify(text, self._served.candidates, usual)

    def holdable(self, languages: Sequence[str]) -> Sequence[str]:
        """Empty unless the model drifts, and word lists can hold it to these."""
        if self.description.drifts and all(each in LANGUAGES for each in languages):
            return languages
        return ()

    async def lexicon(self, languages: Sequence[str]) -> Lexicon:
        """Its lists are read off the event loop, the first time that each is needed."""
        if not word_tables.are_loaded(languages):
            await self._lease.run(word_tables.load, languages)
        return Lexicon(languages)

    @contextlib.contextmanager
    def stream(self) -> Iterator[Windows]:
        stream = next(ids)
        try:
            yield Windows(stream, self.description.frame_rate)
        finally:
            self._engine.end_stream(stream)

    @property
    def booster(self) -> Booster:
        return self._served.booster

    def collapse(self, frames: Tokens) -> Tokens:
        """A CTC model's tokens. Any other model's frames are its tokens already."""
        blank = self.description.ctc_blank
        return (
            frames
            if blank is None
            else ctc.collapse(frames, blank, self.description.frame_rate.frame_seconds)
        )

    def spell(self, tokens: Tokens) -> list[Spelling]:
        """Each step asks for the words of the same tokens, so the latest are remembered."""
        if tokens is not self._spelled:
            # A streaming model cannot see the end, so an end token from it closes nothing.
            self._words = self._served.speller.words(
                tokens.ids[:, 0].tolist(),
                stop_at_end=self.description.kind is not ModelKind.STREAMING,
            )
            self._spelled = tokens
        return [*self._words]
