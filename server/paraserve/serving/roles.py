"""What the supervisor's child processes do."""

import asyncio
import ctypes
import os
import signal
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection

from paraserve import process
from paraserve.api.health import Health
from paraserve.engine.remote import RemoteEngine
from paraserve.errors import ParaserveError, UnavailableError
from paraserve.limits.counters import SharedCounters
from paraserve.messages.jobs import EnginePort
from paraserve.metrics import Metrics
from paraserve.serving import logs
from paraserve.serving.rendezvous import Rendezvous
from paraserve.settings import EngineOptions, LogFormat, ServerOptions

# Threads that move messages should not wait the default 5 ms for their turn.
_SWITCH_SECONDS = 0.001
_BEAT_SECONDS = 0.25


@dataclass(frozen=True)
class Link:
    """A child's ways to its supervisor."""

    status: Connection
    """Sends a string when ready, or the error that stops it from starting. Receives new keys."""
    scrapes: Connection
    beats: ctypes.c_long

    async def keep_beating(self, limits: str, is_stalled: Callable[[], object]) -> None:
        """Reports that the child is ready, and then that it still works."""
        process.settle()
        self.status.send(limits)
        while True:
            self.beats.value += not is_stalled()
            await asyncio.sleep(_BEAT_SECONDS)


@dataclass(frozen=True)
class EngineRole:
    models: Sequence[str]
    options: EngineOptions
    workers: Rendezvous

    def run(self, metrics: Metrics, link: Link) -> None:
        from paraserve.engine.host import EngineHost
        from paraserve.serving.local import open_engine

        async def accept() -> None:
            host = EngineHost(engine)
            async for connection in self.workers.connections():
                await host.accept(connection)

        async def serve() -> None:
            beating = link.keep_beating("", engine.stalled_seconds)
            await asyncio.gather(accept(), beating)

        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # It must outlast the workers' last calls.
        with open_engine(self.models, self.options, metrics, partial(os._exit, 1)) as engine:
            process.run_loop(serve())


@dataclass(frozen=True)
class WorkerRole:
    options: ServerOptions
    engine: Rendezvous
    totals: Rendezvous
    counters: SharedCounters
    health: ctypes.c_int

    def run(self, metrics: Metrics, link: Link) -> None:
        process.run_loop(self._serve(metrics, link))

    async def _serve(self, metrics: Metrics, link: Link) -> None:
        from paraserve.api.gate import Gate
        from paraserve.serving.server import open_apis

        async def take_new_keys() -> None:
            while True:
                await process.readable(link.status.fileno())
                gate.replace_keys(link.status.recv())

        gate = Gate(self.options, metrics, lambda: Health(self.health.value))
        tasks = [asyncio.create_task(take_new_keys())]
        async with open_apis(gate, self._open_engine, self._scrape, self.counters) as running:
            stop = asyncio.Event()
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
            tasks.append(asyncio.create_task(link.keep_beating(running.limits, lambda: False)))
            await process.first_of(stop, running.lost)

    async def _scrape(self) -> bytes:
        """The supervisor has the totals of all processes."""
        try:
            reader, writer = await asyncio.open_unix_connection(sock=self.totals.connect())
        except BlockingIOError:
            raise UnavailableError("Too many requests for metrics are waiting; retry.") from None
        with closing(writer):
            return await reader.read()

    @asynccontextmanager
    async def _open_engine(self, on_loss: Callable[[], None]) -> AsyncIterator[EnginePort]:
        engine = RemoteEngine(on_loss)
        await engine.connect(self.engine.connect())
        yield engine


Role = EngineRole | WorkerRole


def play(role: Role, log_format: LogFormat, link: Link) -> None:
    process.die_with_parent()
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)  # The supervisor acts on these for all.
    process.tune_allocator()
    if isinstance(role, WorkerRole):
        process.share_one_heap()
    sys.setswitchinterval(_SWITCH_SECONDS)
    logs.start_for_server(log_format)
    metrics = Metrics()

    def answer_scrapes() -> None:
        with suppress(EOFError, OSError):
            while True:
                link.scrapes.send((link.scrapes.recv(), list(metrics.registry.collect())))
        os._exit(1)  # The supervisor has gone.

    process.start_thread("metrics", answer_scrapes)
    try:
        role.run(metrics, link)
    except ParaserveError as error:
        link.status.send(error)
        os._exit(1)
