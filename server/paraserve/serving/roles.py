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
from pathlib import Path
from typing import TYPE_CHECKING

from paraserve import process
from paraserve.engine.remote import EngineHost, RemoteEngine
from paraserve.errors import ParaserveError
from paraserve.messages.jobs import EnginePort
from paraserve.metrics import Metrics
from paraserve.recognition.admission import SharedCounters
from paraserve.serving import logs
from paraserve.settings import EngineOptions, LogFormat, ServerOptions

if TYPE_CHECKING:
    from paraserve.recognition.recognizer import Recognizer

# Threads that move messages should not wait the default 5 ms for their turn.
_SWITCH_SECONDS = 0.001


Ready = Callable[[str], None]
"""Takes a line on the limits, if the role knows them."""


@dataclass(frozen=True)
class EngineRole:
    models: Sequence[str]
    options: EngineOptions
    path: str

    def run(self, metrics: Metrics, ready: Ready) -> None:
        from paraserve.serving.local import open_engine

        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # It must outlast the workers' last calls.
        with open_engine(self.models, self.options, metrics, partial(os._exit, 1)) as engine:
            process.run_loop(self._serve(engine, ready))

    async def _serve(self, engine: EnginePort, ready: Ready) -> None:
        Path(self.path).unlink(missing_ok=True)  # noqa: ASYNC240
        loop = asyncio.get_running_loop()
        async with await loop.create_unix_server(EngineHost(engine).accept, self.path):
            ready("")
            await loop.create_future()


@dataclass(frozen=True)
class WorkerRole:
    options: ServerOptions
    engine_path: str
    metrics_path: str
    counters: SharedCounters
    all_started: ctypes.c_bool

    def run(self, metrics: Metrics, ready: Ready) -> None:
        process.run_loop(self._serve(metrics, ready))

    async def _serve(self, metrics: Metrics, ready: Ready) -> None:
        from paraserve.api.gate import Gate
        from paraserve.serving.server import open_apis

        gate = Gate(self.options, metrics, lambda: self.all_started.value)
        opener = partial(self._open_recognizer, metrics)
        async with open_apis(gate, opener, self._scrape, shared_ports=True) as running:
            stop = asyncio.Event()
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
            ready(running.limits)
            await process.first_of(stop, running.lost)

    async def _scrape(self) -> bytes:
        """The supervisor has the totals of all processes."""
        reader, writer = await asyncio.open_unix_connection(self.metrics_path)
        with closing(writer):
            return await reader.read()

    @asynccontextmanager
    async def _open_recognizer(
        self, metrics: Metrics, on_engine_loss: Callable[[], None]
    ) -> AsyncIterator["Recognizer"]:
        from paraserve.recognition.recognizer import Recognizer

        engine = RemoteEngine(on_engine_loss)
        await engine.connect(self.engine_path)
        with closing(Recognizer(engine, self.options.limits, self.counters, metrics)) as recognizer:
            yield recognizer


Role = EngineRole | WorkerRole


def play(role: Role, log_format: LogFormat, status: Connection, scrapes: Connection) -> None:
    """Sends a string on `status` when ready, or the error that stops it from starting."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The supervisor stops its children in order.
    process.tune_allocator()
    sys.setswitchinterval(_SWITCH_SECONDS)
    logs.start_for_server(log_format)
    metrics = Metrics()

    def answer_scrapes() -> None:
        with suppress(EOFError, OSError):
            while True:
                scrapes.send((scrapes.recv(), list(metrics.registry.collect())))
        os._exit(1)  # The supervisor has gone.

    def ready(limits: str) -> None:
        process.settle()
        status.send(limits)

    process.start_thread("metrics", answer_scrapes)
    try:
        role.run(metrics, ready)
    except ParaserveError as error:
        status.send(error)
        os._exit(1)
