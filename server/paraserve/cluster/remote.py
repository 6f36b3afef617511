"""`jobs.EnginePort` across a process boundary: both ends."""

import asyncio
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from paraserve.cluster.channel import LoopChannel, ThreadChannel
from paraserve.errors import UnavailableError
from paraserve.jobs import Chunk, EnginePort, Job, ModelCard, Outcome

_RETRY_SECONDS = 0.05
_LOST = "The engine stopped and is being replaced; retry shortly."


class RemoteEngine:
    """For use on one event loop."""

    def __init__(self, on_loss: Callable[[], None]) -> None:
        self.cards: Sequence[ModelCard] = []
        self._on_loss = on_loss
        self._channel = LoopChannel(self._receive, self._lose)
        self._replies: dict[int, Callable[[Outcome], None]] = {}
        self._greeted = asyncio.Event()
        self._lost = False

    async def connect(self, path: str) -> None:
        """Waits until the engine at `path` has loaded its models."""
        while True:
            with suppress(OSError):
                await asyncio.get_running_loop().create_unix_connection(lambda: self._channel, path)
                break
            await asyncio.sleep(_RETRY_SECONDS)
        await self._greeted.wait()
        if self._lost:
            raise UnavailableError(_LOST)

    def submit(self, job: Job, reply: Callable[[Outcome], None]) -> None:
        self._replies[job.id] = reply
        self._channel.send(("submit", job))
        if self._lost:
            self._deliver(job.id, UnavailableError(_LOST))

    def cancel(self, job_id: int) -> None:
        self._replies.pop(job_id, None)
        self._channel.send(("cancel", job_id))

    def end_stream(self, stream: int) -> None:
        self._channel.send(("end_stream", stream))

    def _deliver(self, job_id: int, outcome: Outcome) -> None:
        if reply := self._replies.pop(job_id, None):
            reply(outcome)

    def _receive(self, message: Any) -> None:
        if self._greeted.is_set():
            self._deliver(*message)
        else:
            self.cards = message
            self._greeted.set()

    def _lose(self) -> None:
        self._lost = True
        self._greeted.set()
        for job_id in list(self._replies):
            self._deliver(job_id, UnavailableError(_LOST))
        self._on_loss()


def serve_worker(engine: EnginePort, connection: socket.socket) -> None:
    """Returns when the worker has gone, and what it left behind is released."""
    channel = ThreadChannel(connection)
    jobs: set[int] = set()
    streams: set[int] = set()

    def reply(job_id: int, outcome: Outcome) -> None:
        jobs.discard(job_id)
        channel.send((job_id, outcome))

    channel.send(engine.cards)
    for kind, subject in channel:
        if kind == "submit":
            jobs.add(subject.id)
            if isinstance(subject.work, Chunk):
                streams.add(subject.work.stream)
            engine.submit(subject, partial(reply, subject.id))
        elif kind == "cancel":
            jobs.discard(subject)
            engine.cancel(subject)
        else:
            streams.discard(subject)
            engine.end_stream(subject)
    for job_id in list(jobs):
        engine.cancel(job_id)
    for stream in streams:
        engine.end_stream(stream)
