"""Starts the engines and workers, judges their health, and adds up their metrics."""

import asyncio
import ctypes
import logging
import math
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from prometheus_client import Metric, generate_latest
from prometheus_client.registry import Collector

from paraserve.api.gate import LAST_FINALS_SECONDS
from paraserve.api.health import Health
from paraserve.api.ports import Running, address, claim_port
from paraserve.limits.counters import COUNTS_PER_WORKER, SharedCounters
from paraserve.serving.background import in_background
from paraserve.serving.child import Child
from paraserve.serving.child_process import CONTEXT
from paraserve.serving.rendezvous import Rendezvous
from paraserve.serving.roles import EngineRole, WorkerRole
from paraserve.serving.totals import add_up
from paraserve.settings import EngineOptions, ServerOptions
from paraserve.tasks import task_group

log = logging.getLogger(__name__)

_CHECK_SECONDS = 0.5


class _Totals(Collector):
    def __init__(self, engines: Sequence[Child], workers: Sequence[Child]) -> None:
        self._engines = engines
        self._workers = workers

    def collect(self) -> Iterable[Metric]:
        return add_up(child.scrape() for child in [*self._engines, *self._workers])


@asynccontextmanager
async def running_cluster(
    models: Sequence[str], devices: Sequence[EngineOptions], options: ServerOptions, count: int
) -> AsyncIterator[Running]:
    """Each worker belongs to one engine, so every engine gets the same number of them."""
    host = options.host
    count = math.ceil(count / len(devices)) * len(devices)
    counts: Any = CONTEXT.RawArray("q", COUNTS_PER_WORKER * count)
    health = CONTEXT.RawValue(ctypes.c_int)
    engines: list[Child] = []
    workers: list[Child] = []

    def replace_keys(keys: Sequence[str]) -> None:
        for worker in workers:
            worker.replace_keys(keys)

    async def stop_children() -> None:
        patience = options.drain_seconds + LAST_FINALS_SECONDS + 1
        await asyncio.gather(*(worker.stop(patience) for worker in workers))
        await asyncio.gather(*(engine.stop(0) for engine in engines))

    # This is undone in reverse, so while the children stop, none is replaced and metrics work.
    async with AsyncExitStack() as stack:
        port = stack.enter_context(claim_port(host, options.port, "--port"))
        http_port = stack.enter_context(claim_port(host, options.http_port, "--http-port"))
        to_engines = [stack.enter_context(closing(Rendezvous())) for _ in devices]
        to_totals = stack.enter_context(closing(Rendezvous()))
        send_totals = partial(_send_totals, to_totals, _Totals(engines, workers))
        await stack.enter_async_context(in_background("The sum of metrics", send_totals))
        stack.push_async_callback(stop_children)

        for index, device in enumerate(devices):
            engine_role = EngineRole(models, device, to_engines[index])
            engines.append(Child(f"Engine {index}", engine_role, options.log_format))
        # A role must stay small, so the keys follow as a message.
        security = replace(options.security, api_keys=())
        worker_options = replace(options, port=port, http_port=http_port, security=security)
        for index in range(count):
            counters = SharedCounters(counts, index, count, len(devices))
            to_engine = to_engines[index % len(devices)]
            worker_role = WorkerRole(worker_options, to_engine, to_totals, counters, health)
            workers.append(Child(f"Worker {index}", worker_role, options.log_format))
        replace_keys(options.security.api_keys)

        children = [*engines, *workers]
        async with task_group() as group:
            starts = [group.create_task(child.started()) for child in children]
        limits = starts[-1].result()
        health.value = Health.READY
        for child in children:
            name = f"The supervision of {child.name}"
            await stack.enter_async_context(in_background(name, child.keep_alive))
        judge = partial(_judge, children, health)
        await stack.enter_async_context(in_background("The health check", judge))
        yield Running(address(host, port), address(host, http_port), limits, replace_keys)


async def _judge(children: Sequence[Child], health: ctypes.c_int) -> None:
    """The server is as healthy as the worst of its children."""
    while True:
        await asyncio.sleep(_CHECK_SECONDS)
        states = {child.check(_CHECK_SECONDS) for child in children}
        worst = Health.UNHEALTHY if Health.UNHEALTHY in states else min(states)
        if worst != health.value:
            level = logging.INFO if worst is Health.READY else logging.ERROR
            log.log(level, "The server is now %s.", worst.name.lower())
            health.value = worst


async def _send_totals(workers: Rendezvous, totals: _Totals) -> None:
    """Answers the workers that were asked for metrics, one at a time."""
    loop = asyncio.get_running_loop()
    async for connection in workers.connections():
        with connection:
            connection.setblocking(False)
            try:
                text = await asyncio.to_thread(generate_latest, totals)
            except Exception:  # Not worth stopping the server for; the next request tries again.
                log.exception("The metrics could not be added up.")
                continue
            with suppress(OSError):  # The worker has ended, or hangs.
                await asyncio.wait_for(loop.sock_sendall(connection, text), _CHECK_SECONDS)
