"""What the supervisor's child processes do."""

import asyncio
import ctypes
import logging
import multiprocessing
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing.connection import Connection
from typing import NoReturn

from paraserve import process
from paraserve.api.health import Health
from paraserve.engine.channel import Channel
from paraserve.engine.remote import RemoteEngine
from paraserve.errors import ParaserveError, UnavailableError
from paraserve.limits.counters import SharedCounters
from paraserve.messages.jobs import EnginePort
from paraserve.metrics import Metrics
from paraserve.serving import logs
from paraserve.serving.background import in_background
from paraserve.serving.rendezvous import Rendezvous
from paraserve.settings import EngineOptions, LogFormat, ServerOptions

log = logging.getLogger(__name__)

# Threads that move messages should not wait the default 5 ms for their turn.
_SWITCH_SECONDS = 0.001
_BEAT_SECONDS = 0.25


@dataclass(frozen=True)
class Link:
    """A child's ends of its connections to the supervisor. `child_process.py` has the others."""

    status: Connection
    """Sends a string when ready, or the error that stops it from starting."""
    keys: socket.socket
    """Brings a worker its API keys, at the start and at each reload."""
    scrapes: Connection
    beats: ctypes.c_long

    def report_ready(self, limits: str = "") -> None:
        process.settle()
        self.status.send(limits)

    async def keep_beating(self, stalled_seconds: Callable[[], float] = lambda: 0) -> None:
        """Shows the supervisor that the event loop runs, and that no work is stalled."""
        while True:
            if not stalled_seconds():
                self.beats.value += 1
            await asyncio.sleep(_BEAT_SECONDS)

    async def receive_keys(self) -> asyncio.Queue[Sequence[str]]:
        """Gives the queue on which each new list of keys arrives."""
        lists: asyncio.Queue[Sequence[str]] = asyncio.Queue()
        # A worker that could no longer hear of a revoked key must not go on.
        channel = Channel(lambda messages: lists.put_nowait(messages[-1]), partial(os._exit, 1))
        await asyncio.get_running_loop().create_unix_connection(lambda: channel, sock=self.keys)
        return lists


@dataclass(frozen=True)
class EngineRole:
    models: Sequence[str]
    options: EngineOptions
    workers: Rendezvous

    def run(self, metrics: Metrics, link: Link) -> None:
        from paraserve.engine.host import EngineHost
        from paraserve.serving.local import open_engine

        async def serve() -> None:
            host = EngineHost(engine)
            beat = partial(link.keep_beating, engine.stalled_seconds)
            async with (
                in_background("The engine's heartbeat", beat),
                in_background("The engine's channel", host.until_failure),
            ):
                link.report_ready()
                async for connection in self.workers.connections():
                    await host.accept(connection)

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
                gate.replace_keys(await key_lists.get())

        key_lists = await link.receive_keys()
        security = replace(self.options.security, api_keys=await key_lists.get())
        options = replace(self.options, security=security)
        gate = Gate(options, metrics, lambda: Health(self.health.value))
        async with (
            in_background("The reloading of keys", take_new_keys),
            AsyncExitStack() as outlives_calls,
            open_apis(gate, self._open_engine, self._scrape, self.counters) as running,
        ):
            stop = asyncio.Event()
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
            heartbeat = in_background("The worker's heartbeat", link.keep_beating)
            await outlives_calls.enter_async_context(heartbeat)
            link.report_ready(running.limits)
            await process.first_of(stop, running.lost)

    async def _scrape(self) -> bytes:
        """The supervisor has the totals of all processes."""
        try:
            reader, writer = await asyncio.open_unix_connection(sock=self.totals.connect())
        except BlockingIOError:
            raise UnavailableError("Too many requests for metrics are waiting; retry.") from None
        with closing(writer):
            text = await reader.read()
        if not text:
            raise UnavailableError("The supervisor could not give the metrics; retry.")
        return text

    @asynccontextmanager
    async def _open_engine(self, on_loss: Callable[[], None]) -> AsyncIterator[EnginePort]:
        engine = RemoteEngine(on_loss)
        await engine.connect(self.engine.connect())
        yield engine


Role = EngineRole | WorkerRole


def play(role: Role, log_format: LogFormat, link: Link) -> None:
    """The main function of a child process."""
    process.die_with_parent()
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)  # The supervisor acts on these for all.
    process.tune_allocator()
    if isinstance(role, WorkerRole):
        process.share_one_heap()
    sys.setswitchinterval(_SWITCH_SECONDS)
    logs.start_for_server(log_format)
    metrics = Metrics()
    process.start_thread("metrics", _answer_scrapes, metrics, link.scrapes)
    try:
        role.run(metrics, link)
    except ParaserveError as error:
        link.status.send(error)
        os._exit(1)
    except Exception:
        _exit_on_failure()


def _answer_scrapes(metrics: Metrics, scrapes: Connection) -> None:
    """On a thread, so that an engine answers while its models load."""
    try:
        while True:
            scrapes.recv()
            scrapes.send(list(metrics.registry.collect()))
    except (EOFError, ConnectionError):
        os._exit(1)  # The supervisor has gone.
    except Exception:
        _exit_on_failure()


def _exit_on_failure() -> NoReturn:
    """Logs the exception that is being handled. The supervisor will replace this process."""
    log.exception("%s failed.", multiprocessing.current_process().name)
    os._exit(1)
