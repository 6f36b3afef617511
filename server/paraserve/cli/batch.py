"""Sends many files to a backend. A bad one is reported, and the rest are done."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace

from paraserve.arrays import SAMPLE_RATE
from paraserve.cli import inputs
from paraserve.cli.backend import Backend
from paraserve.config import Config, LiveOptions
from paraserve.errors import ParaserveError, SetupError, UnknownModelError
from paraserve.results import Segment
from paraserve.sources import SAMPLE_BYTES, in_thread
from paraserve.text.words import join


@dataclass
class Outcome:
    name: str
    segments: list[Segment] = field(default_factory=list)
    """After an error, the finals that came before it."""
    audio_seconds: float = 0
    error: str = ""

    @property
    def text(self) -> str:
        return join(segment.text for segment in self.segments)


Work = Callable[[Outcome], Awaitable[None]]


def as_recording(backend: Backend, config: Config) -> Work:
    async def work(outcome: Outcome) -> None:
        with inputs.open_recording(outcome.name) as file:
            transcript = await backend.recognize(file, config)
        outcome.segments += transcript.segments
        outcome.audio_seconds = transcript.audio_seconds

    return work


def as_stream(
    backend: Backend,
    config: Config,
    options: LiveOptions,
    shape: Callable[[AsyncIterator[bytes]], AsyncIterator[bytes]] = aiter,
    show: Callable[[Sequence[Segment], str], None] = lambda *_: None,
) -> Work:
    """`shape` may pace or end the audio. `show` gets the finals so far, and the interim text."""

    async def work(outcome: Outcome) -> None:
        async def packets() -> AsyncIterator[bytes]:
            async for packet in shape(in_thread(inputs.live_blocks(outcome.name, config.raw))):
                outcome.audio_seconds += (
                    len(packet) / SAMPLE_BYTES[inputs.DECODED.encoding] / SAMPLE_RATE
                )
                yield packet

        decoded = replace(config, raw=inputs.DECODED)
        async with aclosing(backend.stream(packets(), decoded, options)) as updates:
            async for update in updates:
                if update.is_final:
                    outcome.segments.append(update.segment)
                show(outcome.segments, "" if update.is_final else update.segment.text)

    return work


async def in_order(
    work: Work, names: Sequence[str], jobs: int, finished: Callable[[], None]
) -> AsyncGenerator[Outcome]:
    room = asyncio.Semaphore(jobs)

    async def attempt(outcome: Outcome) -> Outcome:
        async with room:
            try:
                await work(outcome)
            except (UnknownModelError, SetupError):
                raise  # Every file would fail the same way.
            except ParaserveError as error:
                outcome.error = str(error)
            except OSError as error:
                outcome.error = error.strerror or str(error)
        finished()
        return outcome

    tasks = [asyncio.create_task(attempt(Outcome(name))) for name in names]
    try:
        for task in tasks:
            yield await task
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
