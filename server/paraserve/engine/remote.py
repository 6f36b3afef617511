"""`EnginePort` in a worker, for an engine in another process. `host.py` is the other end."""

import asyncio
import os
import socket
from collections.abc import Callable, Sequence
from typing import Any

from paraserve.engine.channel import Channel
from paraserve.engine.table import Table
from paraserve.engine.wire import pack_work, unpack_outcome
from paraserve.errors import UnavailableError
from paraserve.messages.description import ModelDescription
from paraserve.messages.jobs import Job, Outcome, Reply
from paraserve.process import readable

_LOST = "The engine stopped and is being replaced; retry shortly."


class RemoteEngine:
    """For use on one event loop."""

    def __init__(self, on_loss: Callable[[], None]) -> None:
        self.descriptions: Sequence[ModelDescription] = []
        self._on_loss = on_loss
        self._channel = Channel(self._receive, self._lose)
        self._jobs: dict[int, tuple[Reply, int]] = {}
        """Each job's reply, and where its samples start. A cancelled job stays until answered."""
        self._greeted = asyncio.Event()
        self._lost = False

    async def connect(self, connection: socket.socket) -> None:
        """Waits until the engine at the other end has loaded its models."""
        await readable(connection.fileno())
        _, descriptors, _, _ = socket.recv_fds(connection, 1, 1)
        if not descriptors:
            connection.close()
            raise UnavailableError("The engine stopped, or there is no free file descriptor.")
        self._table = Table(descriptors[0])
        os.close(descriptors[0])
        loop = asyncio.get_running_loop()
        await loop.create_unix_connection(lambda: self._channel, sock=connection)
        await self._greeted.wait()
        if self._lost:
            raise UnavailableError(_LOST)

    def submit(self, job: Job, reply: Reply) -> None:
        if self._lost:
            reply(UnavailableError(_LOST), 0)
            return
        arrays, work = pack_work(job.work)
        start, end = self._table.put(arrays)
        self._jobs[job.id] = reply, start
        sharing = int(job.priority), job.urgent, job.caller, job.request
        self._channel.send(("submit", (job.id, job.model, start, end, work, *sharing)))

    def cancel(self, job_id: int) -> None:
        self._channel.send(("cancel", job_id))

    def end_stream(self, stream: int) -> None:
        self._channel.send(("end_stream", stream))

    def _deliver(self, job_id: int, outcome: Outcome | None, seconds: float = 0) -> None:
        reply, start = self._jobs.pop(job_id)
        self._table.free(start)
        reply(outcome, seconds)

    def _receive(self, messages: list[Any]) -> None:
        if self._greeted.is_set():
            for job_id, outcome, seconds in messages:
                self._deliver(job_id, unpack_outcome(outcome), seconds)
        else:
            (self.descriptions,) = messages
            self._greeted.set()

    def _lose(self) -> None:
        self._lost = True
        self._greeted.set()
        for job_id in list(self._jobs):
            self._deliver(job_id, UnavailableError(_LOST))
        self._on_loss()
