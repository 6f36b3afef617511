"""What the supervisor's child processes do."""

import asyncio
import os
import signal
import socket
import sys
from collections.abc import Callable, Iterator, MutableSequence, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING

from paraserve import logs, loops, memory, threads
from paraserve.cluster.remote import RemoteEngine, serve_worker
from paraserve.errors import ParaserveError
from paraserve.metrics import Metrics
from paraserve.options import EngineOptions, ServerOptions
from paraserve.scheduling.admission import Admission

if TYPE_CHECKING:
    from paraserve.recognition.recognizer import Recognizer

# Threads that move messages should not wait the default 5 ms for their turn.
_SWITCH_SECONDS = 0.001


@dataclass(frozen=True)
class EngineRole:
    models: Sequence[str]
    options: EngineOptions
    path: str

    def run(self, metrics: Metrics, ready: Callable[[], None]) -> None:
        from paraserve.local import open_engine

        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # It must outlast the workers' last calls.
        with open_engine(self.models, self.options, metrics) as engine:
            Path(self.path).unlink(missing_ok=True)
            listener = socket.create_server(self.path, family=socket.AF_UNIX)
            ready()
            while True:
                connection, _ = listener.accept()
                threads.start("channel", serve_worker, engine, connection)


@dataclass(frozen=True)
class WorkerRole:
    options: ServerOptions
    max_streams: int
    engine_path: str
    place: int
    requests: MutableSequence[int]
    streams: MutableSequence[int]

    def run(self, metrics: Metrics, ready: Callable[[], None]) -> None:
        self.requests[self.place] = self.streams[self.place] = 0
        loops.run(self._serve(metrics, ready))

    async def _serve(self, metrics: Metrics, ready: Callable[[], None]) -> None:
        from paraserve.api.grpc_server import open_grpc

        stop, loop = asyncio.Event(), asyncio.get_running_loop()

        def request_stop() -> None:
            with suppress(RuntimeError):  # The loop may have closed.
                loop.call_soon_threadsafe(stop.set)

        async with open_grpc(
            self.options, metrics, self._core(metrics, request_stop), shared_port=True
        ):
            loop.add_signal_handler(signal.SIGTERM, stop.set)
            ready()
            await stop.wait()

    @contextmanager
    def _core(self, metrics: Metrics, on_engine_loss: Callable[[], None]) -> Iterator["Recognizer"]:
        from paraserve.recognition.recognizer import Recognizer

        requests = Admission(self.options.max_requests, "requests", self.requests, self.place)
        streams = Admission(self.max_streams, "streams", self.streams, self.place)
        engine = RemoteEngine(self.engine_path, on_engine_loss)
        with closing(Recognizer(engine, requests, streams, metrics)) as core:
            yield core


Role = EngineRole | WorkerRole


def play(role: Role, status: Connection, scrapes: Connection) -> None:
    """Sends None on `status` when ready, or the error that stops it from starting."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The supervisor gets Ctrl-C too, and keeps order.
    memory.tune_allocator()
    sys.setswitchinterval(_SWITCH_SECONDS)
    logs.start(logs.SERVER_LAYOUT)
    metrics = Metrics()

    def answer_scrapes() -> None:
        with suppress(EOFError, OSError):
            while True:
                scrapes.send((scrapes.recv(), list(metrics.registry.collect())))
        os._exit(1)  # The supervisor has gone.

    def ready() -> None:
        memory.settle()
        status.send(None)

    threads.start("metrics", answer_scrapes)
    try:
        role.run(metrics, ready)
    except ParaserveError as error:
        status.send(error)
        os._exit(1)
