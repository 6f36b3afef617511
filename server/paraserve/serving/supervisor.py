"""Starts the engines and workers, replaces those that die, and adds up their metrics."""

import asyncio
import ctypes
import itertools
import logging
import multiprocessing
import os
import tempfile
import threading
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import replace
from typing import Any

from prometheus_client import Metric, generate_latest
from prometheus_client.registry import Collector

from paraserve.api.gate import LAST_FINALS_SECONDS
from paraserve.api.ports import Running, address, claim_port
from paraserve.errors import ParaserveError, SetupError
from paraserve.recognition.admission import BUDGETS, SharedCounters
from paraserve.serving.roles import EngineRole, Role, WorkerRole, play
from paraserve.serving.totals import add_up, lasting
from paraserve.settings import EngineOptions, LogFormat, ServerOptions

log = logging.getLogger(__name__)

_CONTEXT = multiprocessing.get_context("spawn")  # Neither gRPC nor CUDA survives a fork.
_SCRAPE_SECONDS = 2
_RESTART_SECONDS = 0.5
_scrape_numbers = itertools.count()


class _Child:
    """One role, through however many processes it takes."""

    def __init__(self, name: str, role: Role, log_format: LogFormat) -> None:
        self.ready = False
        self._name, self._role, self._log_format = name, role, log_format
        self._lock = threading.Lock()
        self._last: list[Metric] = []
        self._past: list[Metric] = []
        self._spawn()

    async def started(self) -> str:
        await _readable(self._status.fileno())
        try:
            outcome: str | ParaserveError = self._status.recv()
        except EOFError:
            outcome = SetupError(f"{self._name} died while starting.")
        if isinstance(outcome, ParaserveError):
            raise outcome
        self.ready = True
        return outcome

    async def keep_alive(self) -> None:
        while True:
            await _readable(self._process.sentinel)
            self.ready = False
            self._process.join()
            if isinstance(self._role, WorkerRole):
                self._role.counters.clear()
            log.error("%s ended with status %s; replacing it.", self._name, self._process.exitcode)
            await asyncio.sleep(_RESTART_SECONDS)
            with self._lock:
                self._past, self._last = add_up([self._past, lasting(self._last)]), []
                self._spawn()
            try:
                await self.started()
            except ParaserveError as error:
                log.error("%s", error)

    async def stop(self, patience_seconds: float) -> None:
        self._process.terminate()
        with suppress(TimeoutError):
            await asyncio.wait_for(_readable(self._process.sentinel), patience_seconds)
        self._process.kill()
        self._process.join()

    def scrape(self) -> list[Metric]:
        """A process that does not answer in time is represented by its last answer."""
        with self._lock:
            with suppress(EOFError, OSError):
                self._scrapes.send(asked := next(_scrape_numbers))
                while self._scrapes.poll(_SCRAPE_SECONDS if self.ready else 0):
                    answered, self._last = self._scrapes.recv()
                    if answered == asked:
                        break
            return [*self._past, *self._last]

    def _spawn(self) -> None:
        self._status, status = _CONTEXT.Pipe(duplex=False)
        self._scrapes, scrapes = _CONTEXT.Pipe()
        with status, scrapes:
            self._process = _CONTEXT.Process(
                target=play, args=(self._role, self._log_format, status, scrapes), daemon=True
            )
            self._process.start()


class _Totals(Collector):
    def __init__(self, children: Sequence[_Child]) -> None:
        self._children = children

    def collect(self) -> Iterable[Metric]:
        return add_up(child.scrape() for child in self._children)


@asynccontextmanager
async def running_cluster(
    models: Sequence[str], devices: Sequence[EngineOptions], options: ServerOptions, count: int
) -> AsyncIterator[Running]:
    """Each worker belongs to one engine, so every engine gets the same number of them."""
    host, count = options.host, -(-count // len(devices)) * len(devices)
    port = claim_port(host, options.port, "--port")
    options = replace(
        options, port=port, http_port=claim_port(host, options.http_port, "--http-port")
    )
    counts: Any = _CONTEXT.RawArray("q", BUDGETS * count)
    all_started = _CONTEXT.RawValue(ctypes.c_bool)
    engines: list[_Child] = []
    workers: list[_Child] = []
    tasks: list[asyncio.Task[Any]] = []

    async def send_totals(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer):
            writer.write(await asyncio.to_thread(generate_latest, _Totals([*engines, *workers])))

    with tempfile.TemporaryDirectory(prefix="paraserve-") as folder:
        totals = await asyncio.start_unix_server(send_totals, f"{folder}/metrics")
        try:
            for index, device in enumerate(devices):
                engine = EngineRole(models, device, f"{folder}/{index}")
                engines.append(_Child(f"Engine {index}", engine, options.log_format))
            for place in range(count):
                counters = SharedCounters(counts, place, count, len(devices))
                path = f"{folder}/{place % len(devices)}"
                worker = WorkerRole(options, path, f"{folder}/metrics", counters, all_started)
                workers.append(_Child(f"Worker {place}", worker, options.log_format))
            tasks += [asyncio.create_task(child.started()) for child in (*engines, *workers)]
            *_, limits = await asyncio.gather(*tasks)
            tasks += [asyncio.create_task(child.keep_alive()) for child in (*engines, *workers)]
            all_started.value = True
            yield Running(address(host, port), address(host, options.http_port), limits)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            patience = options.drain_seconds + LAST_FINALS_SECONDS + 1
            await asyncio.gather(*(each.stop(patience) for each in workers))
            await asyncio.gather(*(each.stop(0) for each in engines))
            totals.close()


async def _readable(descriptor: int) -> None:
    loop, event = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, event.set)
    try:
        await event.wait()
    finally:
        loop.remove_reader(descriptor)
        # uvloop leaves it non-blocking, and a pipe's reader expects whole messages.
        os.set_blocking(descriptor, True)
