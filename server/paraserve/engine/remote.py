"""`EnginePort` across a process boundary: both ends."""

import asyncio
import socket
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from paraserve.engine.channel import Channel
from paraserve.errors import UnavailableError
from paraserve.messages.description import ModelDescription
from paraserve.messages.jobs import Chunk, EnginePort, Job, Outcome, Reply

_LOST = "The engine stopped and is being replaced; retry shortly."


class RemoteEngine:
    """For use on one event loop."""

    def __init__(self, on_loss: Callable[[], None]) -> None:
        self.descriptions: Sequence[ModelDescription] = []
        self._on_loss = on_loss
        self._channel = Channel(self._receive, self._lose)
        self._replies: dict[int, Reply] = {}
        self._greeted = asyncio.Event()
        self._lost = False

    async def connect(self, connection: socket.socket) -> None:
        """Waits until the engine at the other end has loaded its models."""
        loop = asyncio.get_running_loop()
        await loop.create_unix_connection(lambda: self._channel, sock=connection)
        await self._greeted.wait()
        if self._lost:
            raise UnavailableError(_LOST)

    def submit(self, job: Job, reply: Reply) -> None:
        self._replies[job.id] = reply
        self._channel.send(("submit", job))
        if self._lost:
            self._deliver(job.id, UnavailableError(_LOST))

    def cancel(self, job_id: int) -> None:
        self._replies.pop(job_id, None)
        self._channel.send(("cancel", job_id))

    def end_stream(self, stream: int) -> None:
        self._channel.send(("end_stream", stream))

    def _deliver(self, job_id: int, outcome: Outcome, seconds: float = 0) -> None:
        if reply := self._replies.pop(job_id, None):
            reply(outcome, seconds)

    def _receive(self, messages: list[Any]) -> None:
        if self._greeted.is_set():
            for message in messages:
                self._deliver(*message)
        else:
            (self.descriptions,) = messages
            self._greeted.set()

    def _lose(self) -> None:
        self._lost = True
        self._greeted.set()
        for job_id in list(self._replies):
            self._deliver(job_id, UnavailableError(_LOST))
        self._on_loss()


class EngineHost:
    """Serves every worker from one event loop, which a batch's replies wake only once."""

    def __init__(self, engine: EnginePort) -> None:
        self.engine = engine
        self._loop = asyncio.get_running_loop()
        self._replies: deque[tuple[_Worker, int, Outcome, float]] = deque()
        self._woken = False

    def accept(self) -> Channel:
        return _Worker(self).channel

    def reply(self, worker: "_Worker", job_id: int, outcome: Outcome, seconds: float) -> None:
        """From any thread."""
        self._replies.append((worker, job_id, outcome, seconds))
        if not self._woken:
            self._woken = True
            self._loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        self._woken = False
        while self._replies:
            worker, job_id, outcome, seconds = self._replies.popleft()
            worker.jobs.discard(job_id)
            worker.channel.send((job_id, outcome, seconds))


class _Worker:
    def __init__(self, host: EngineHost) -> None:
        self.jobs: set[int] = set()
        self.channel = Channel(self._receive, self._release)
        self._host, self._engine = host, host.engine
        self._streams: set[int] = set()
        self.channel.send(host.engine.descriptions)

    def _receive(self, messages: list[Any]) -> None:
        for kind, subject in messages:
            if kind == "submit":
                self.jobs.add(subject.id)
                if isinstance(subject.work, Chunk):
                    self._streams.add(subject.work.stream)
                self._engine.submit(subject, partial(self._host.reply, self, subject.id))
            elif kind == "cancel":
                self.jobs.discard(subject)
                self._engine.cancel(subject)
            else:
                self._streams.discard(subject)
                self._engine.end_stream(subject)

    def _release(self) -> None:
        for job_id in self.jobs:
            self._engine.cancel(job_id)
        for stream in self._streams:
            self._engine.end_stream(stream)
