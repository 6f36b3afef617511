"""Serves an engine's workers from one event loop. `remote.py` is the other end."""

import asyncio
import os
import socket
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from paraserve.engine.channel import Channel
from paraserve.engine.engine import Engine
from paraserve.engine.table import create_table, read_table
from paraserve.engine.wire import pack_outcome, unpack_work
from paraserve.messages.arrays import Floats
from paraserve.messages.jobs import Chunk, Job, Outcome, Priority, Reply

# To wake the loop costs more than to take in a job. So once this many jobs come within one tick,
# the workers are not read again until the next, and then all together.
_BUSY_JOBS = 40
_TICK_SECONDS = 0.02
_PRIORITIES = [*Priority]


class EngineHost:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.workers: set[_Worker] = set()
        self._loop = asyncio.get_running_loop()
        self._arrivals: list[tuple[Job, Reply]] = []
        self._replies: deque[tuple[_Worker, int, Outcome | None, float]] = deque()
        self._failures: asyncio.Queue[Exception] = asyncio.Queue()
        self._woken = False
        self._tick_end = 0.0
        self._recent_jobs = 0

    async def accept(self, connection: socket.socket) -> None:
        descriptor = create_table()
        table = read_table(descriptor)
        with suppress(ConnectionError):  # The channel will find that the worker has gone.
            socket.send_fds(connection, [b"."], [descriptor])
        os.close(descriptor)
        await self._loop.connect_accepted_socket(lambda: _Worker(self, table).channel, connection)

    async def until_failure(self) -> NoReturn:
        """Raises the error of a step that failed. Jobs may be lost then, so the engine must end."""
        raise await self._failures.get()

    def add(self, job: Job, reply: Reply) -> None:
        """Jobs that arrive together reach the scheduler together."""
        if not self._arrivals:
            self.later(self._submit)
        self._arrivals.append((job, reply))

    def later(self, step: Callable[..., None], *arguments: object) -> None:
        """Runs `step` after the jobs that came before it have been submitted."""
        self._loop.call_soon(self._run, step, *arguments)

    def reply(
        self, worker: "_Worker", job_id: int, outcome: Outcome | None, seconds: float
    ) -> None:
        """From any thread. A batch's replies wake the loop only once."""
        self._replies.append((worker, job_id, outcome, seconds))
        if not self._woken:
            self._woken = True
            self._loop.call_soon_threadsafe(self._run, self._deliver)

    def _run(self, step: Callable[..., None], *arguments: object) -> None:
        try:
            step(*arguments)
        except Exception as error:
            self._failures.put_nowait(error)

    def _deliver(self) -> None:
        self._woken = False
        while self._replies:
            worker, job_id, outcome, seconds = self._replies.popleft()
            worker.jobs.discard(job_id)
            worker.channel.send((job_id, pack_outcome(outcome), seconds))

    def _submit(self) -> None:
        arrivals, self._arrivals = self._arrivals, []
        self.engine.submit_all(arrivals)
        now = self._loop.time()
        if now >= self._tick_end:
            self._tick_end = now + _TICK_SECONDS
            self._recent_jobs = 0
        self._recent_jobs += len(arrivals)
        if self._recent_jobs >= _BUSY_JOBS:
            for transport in self._open_transports():
                transport.pause_reading()
            self._loop.call_at(self._tick_end, self._run, self._resume_reading)

    def _resume_reading(self) -> None:
        for transport in self._open_transports():
            transport.resume_reading()

    def _open_transports(self) -> list[asyncio.Transport]:
        transports = (worker.channel.transport for worker in self.workers)
        return [each for each in transports if each and not each.is_closing()]


class _Worker:
    """The engine's end of one worker's channel, and what to release when that closes."""

    def __init__(self, host: EngineHost, table: Floats) -> None:
        self.jobs: set[int] = set()
        self.channel = Channel(self._receive, self._release)
        self._host = host
        self._engine = host.engine
        self._table = table
        self._streams: set[int] = set()
        self.channel.send(host.engine.descriptions)
        host.workers.add(self)

    def _receive(self, messages: list[Any]) -> None:
        for kind, subject in messages:
            if kind == "submit":
                self._add(subject)
            elif kind == "cancel":
                self._host.later(self._engine.cancel, subject)
            else:
                self._streams.discard(subject)
                self._host.later(self._engine.end_stream, subject)

    def _add(self, message: tuple[Any, ...]) -> None:
        job_id, model, start, end, packed, priority, urgent, caller, request = message
        work = unpack_work(self._table[start:end], packed)
        if isinstance(work, Chunk):
            self._streams.add(work.stream)
        self.jobs.add(job_id)
        job = Job(job_id, model, work, _PRIORITIES[priority], urgent, caller, request)
        self._host.add(job, partial(self._host.reply, self, job_id))

    def _release(self) -> None:
        self._host.workers.discard(self)
        for job_id in self.jobs:
            self._host.later(self._engine.cancel, job_id)
        for stream in self._streams:
            self._host.later(self._engine.end_stream, stream)
