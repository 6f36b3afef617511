"""Sends many files to a backend. A bad one is reported, and the rest are done."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import IO

from paraserve.cli import inputs
from paraserve.cli.backend import Backend
from paraserve.errors import (
    OverloadedError,
    ParaserveError,
    SetupError,
    UnauthenticatedError,
    UnknownModelError,
)
from paraserve.text.words import channel_text, join
from paraserve.types import (
    AudioWarning,
    Config,
    Encoding,
    LiveOptions,
    RawFormat,
    Segment,
    Transcript,
)

# A full server is waited for, for about five minutes.
_PAUSES_SECONDS = (0.5, 1, 2, 4, 8, *[15] * 19)


@dataclass
class Outcome:
    name: str
    segments: list[Segment] = field(default_factory=list)
    """After an error, the finals that came before it."""
    audio_seconds: float = 0
    error: str = ""
    warnings: list[AudioWarning] = field(default_factory=list)
    interrupted: bool = False

    @property
    def text(self) -> str:
        return join(segment.text for segment in self.segments)

    @property
    def channel_texts(self) -> dict[int, str]:
        channels = sorted({segment.channel for segment in self.segments} - {0})
        return {n: channel_text(self.segments, n) for n in channels}


Work = Callable[[Outcome], Awaitable[None]]


Shape = Callable[[AsyncIterator[bytes], RawFormat], AsyncIterator[bytes]]


def as_recording(
    backend: Backend, config: Config, show: Callable[[str, float], None] | None = None
) -> Work:
    """`show` gets a recording's name, and the share of it that is done."""

    async def recognize(name: str, file: IO[bytes]) -> Transcript:
        if not show:
            return await backend.recognize(file, config)
        async with aclosing(backend.recognize_with_progress(file, config)) as reports:
            async for progress in reports:
                show(name, progress.fraction)
        assert progress.transcript
        return progress.transcript

    async def work(outcome: Outcome) -> None:
        with inputs.open_recording(outcome.name) as file:
            start = file.tell()
            for pause in (*_PAUSES_SECONDS, None):
                try:
                    transcript = await recognize(outcome.name, file)
                    break
                except OverloadedError:
                    if pause is None:
                        raise
                    await asyncio.sleep(pause)
                    file.seek(start)
        outcome.segments += transcript.segments
        outcome.warnings += transcript.warnings
        outcome.audio_seconds = transcript.audio_seconds

    return work


def as_stream(
    backend: Backend,
    config: Config,
    options: LiveOptions,
    shape: Shape = lambda packets, _: packets,
    show: Callable[[Sequence[Segment], str], None] = lambda *_: None,
) -> Work:
    """`shape` may pace or end the audio. `show` gets the finals so far, and the interim text."""
    from paraserve.client import in_thread

    async def work(outcome: Outcome) -> None:
        blocks = in_thread(inputs.live_blocks(outcome.name, config, outcome.warnings))
        if (first := await anext(blocks, None)) is None:
            return
        raw = RawFormat(Encoding.FLOAT32, channels=first.shape[1])

        async def as_bytes() -> AsyncIterator[bytes]:
            yield first.tobytes()
            async for block in blocks:
                yield block.tobytes()

        async def packets() -> AsyncIterator[bytes]:
            async for packet in shape(as_bytes(), raw):
                outcome.audio_seconds += len(packet) / raw.frame_bytes / raw.sample_rate
                yield packet

        async with aclosing(
            backend.stream(packets(), replace(config, raw=raw), options)
        ) as updates:
            async for update in updates:
                outcome.warnings += update.warnings
                if update.is_final and update.segment.text:
                    outcome.segments.append(update.segment)
                show(outcome.segments, "" if update.is_final else update.segment.text)

    return work


async def in_order(
    work: Work, names: Sequence[str], jobs: int, finished: Callable[[str], None]
) -> AsyncGenerator[Outcome]:
    room = asyncio.Semaphore(jobs)

    async def attempt(outcome: Outcome) -> Outcome:
        async with room:
            try:
                await work(outcome)
            except (UnknownModelError, SetupError, UnauthenticatedError):
                raise  # Every file would fail the same way.
            except ParaserveError as error:
                outcome.error = str(error)
            except OSError as error:
                outcome.error = error.strerror or str(error)
        finished(outcome.name)
        return outcome

    tasks = [asyncio.create_task(attempt(Outcome(name))) for name in names]
    try:
        for task in tasks:
            yield await task
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
