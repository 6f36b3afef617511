"""Starts the engines and workers, replaces those that die, and answers for them over HTTP."""

import asyncio
import itertools
import logging
import multiprocessing
import os
import tempfile
import threading
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Any

from prometheus_client import Metric
from prometheus_client.registry import Collector

from paraserve.api.grpc_server import GRACE_SECONDS
from paraserve.api.http_door import open_http
from paraserve.api.ports import Addresses, address, claim_port
from paraserve.cluster.roles import EngineRole, Role, WorkerRole, play
from paraserve.cluster.totals import add_up, lasting
from paraserve.errors import ParaserveError, SetupError
from paraserve.options import EngineOptions, ServerOptions

log = logging.getLogger(__name__)

_CONTEXT = multiprocessing.get_context("spawn")  # Neither gRPC nor CUDA survives a fork.
_SCRAPE_SECONDS = 2
_RESTART_SECONDS = 0.5
_scrape_numbers = itertools.count()


class _Child:
    """One role, through however many processes it takes."""

    def __init__(self, name: str, role: Role) -> None:
        self.ready = False
        self._name, self._role = name, role
        self._lock = threading.Lock()
        self._last: list[Metric] = []
        self._past: list[Metric] = []
        self._spawn()

    async def started(self) -> None:
        await _readable(self._status.fileno())
        try:
            error = self._status.recv()
        except EOFError:
            error = SetupError(f"{self._name} died while starting.")
        if error:
            raise error
        self.ready = True

    async def keep_alive(self) -> None:
        while True:
            await _readable(self._process.sentinel)
            self.ready = False
            self._process.join()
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
                target=play, args=(self._role, status, scrapes), daemon=True
            )
            self._process.start()


class _Totals(Collector):
    def __init__(self, children: Sequence[_Child]) -> None:
        self._children = children

    def collect(self) -> Iterable[Metric]:
        return add_up(child.scrape() for child in self._children)


@asynccontextmanager
async def running_cluster(
    models: Sequence[str], devices: Sequence[EngineOptions], options: ServerOptions, workers: int
) -> AsyncIterator[Addresses]:
    """Each worker belongs to one engine, so every engine gets the same number of them."""
    options = replace(options, port=claim_port(options.host, options.port))
    workers = -(-workers // len(devices)) * len(devices)
    counts: list[Any] = [_CONTEXT.RawArray("i", workers) for _ in ("requests", "streams")]
    children: list[_Child] = []
    tasks: list[asyncio.Task[None]] = []
    serving = False

    def is_ready() -> bool:
        engines, fronts = children[: len(devices)], children[len(devices) :]
        return (
            serving and any(each.ready for each in engines) and any(each.ready for each in fronts)
        )

    with tempfile.TemporaryDirectory(prefix="paraserve-") as folder:
        async with open_http(options, _Totals(children), is_ready) as http:
            try:
                for index, device in enumerate(devices):
                    children.append(
                        _Child(f"Engine {index}", EngineRole(models, device, f"{folder}/{index}"))
                    )
                for place in range(workers):
                    path = f"{folder}/{place % len(devices)}"
                    role = WorkerRole(options, devices[0].max_streams, path, place, *counts)
                    children.append(_Child(f"Worker {place}", role))
                tasks += [asyncio.create_task(child.started()) for child in children]
                await asyncio.gather(*tasks)
                tasks += [asyncio.create_task(child.keep_alive()) for child in children]
                serving = True
                yield Addresses(address(options.host, options.port), http)
            finally:
                serving = False
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)
                await asyncio.gather(
                    *(each.stop(GRACE_SECONDS + 1) for each in children[len(devices) :])
                )
                await asyncio.gather(*(each.stop(0) for each in children[: len(devices)]))


async def _readable(descriptor: int) -> None:
    loop, event = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, event.set)
    try:
        await event.wait()
    finally:
        loop.remove_reader(descriptor)
        # uvloop leaves it non-blocking, and a pipe's reader expects whole messages.
        os.set_blocking(descriptor, True)
