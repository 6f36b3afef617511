"""Starts the engines and workers, judges their health, and adds up their metrics."""

import asyncio
import ctypes
import logging
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from dataclasses import replace
from typing import Any

from prometheus_client import Metric, generate_latest
from prometheus_client.registry import Collector

from paraserve.api.gate import LAST_FINALS_SECONDS
from paraserve.api.health import Health
from paraserve.api.ports import Running, address, claim_port
from paraserve.limits.counters import COUNTS_PER_WORKER, SharedCounters
from paraserve.serving.child import CONTEXT, Child
from paraserve.serving.rendezvous import Rendezvous
from paraserve.serving.roles import EngineRole, WorkerRole
from paraserve.serving.totals import add_up
from paraserve.settings import EngineOptions, ServerOptions

log = logging.getLogger(__name__)

_CHECK_SECONDS = 0.5


class _Totals(Collector):
    def __init__(self, children: Sequence[Child]) -> None:
        self._children = children

    def collect(self) -> Iterable[Metric]:
        return add_up(child.scrape() for child in self._children)


@asynccontextmanager
async def running_cluster(
    models: Sequence[str], devices: Sequence[EngineOptions], options: ServerOptions, count: int
) -> AsyncIterator[Running]:
    """Each worker belongs to one engine, so every engine gets the same number of them."""
    host, count = options.host, -(-count // len(devices)) * len(devices)
    counts: Any = CONTEXT.RawArray("q", COUNTS_PER_WORKER * count)
    health = CONTEXT.RawValue(ctypes.c_int)
    children: list[Child] = []
    tasks: list[asyncio.Task[Any]] = []

    def replace_keys(keys: Sequence[str]) -> None:
        for child in children:
            child.replace_keys(keys)

    with ExitStack() as stack:
        port = stack.enter_context(claim_port(host, options.port, "--port"))
        http_port = stack.enter_context(claim_port(host, options.http_port, "--http-port"))
        options = replace(options, port=port, http_port=http_port)
        totals, *to_engines = (
            stack.enter_context(closing(Rendezvous())) for _ in range(1 + len(devices))
        )
        sending = asyncio.create_task(_send_totals(totals, children))
        try:
            for index, device in enumerate(devices):
                engine = EngineRole(models, device, to_engines[index])
                children.append(Child(f"Engine {index}", engine, options.log_format))
            for place in range(count):
                counters = SharedCounters(counts, place, count, len(devices))
                worker = WorkerRole(
                    options, to_engines[place % len(devices)], totals, counters, health
                )
                children.append(Child(f"Worker {place}", worker, options.log_format))
            tasks += [asyncio.create_task(child.started()) for child in children]
            *_, limits = await asyncio.gather(*tasks)
            health.value = Health.READY
            tasks += [asyncio.create_task(child.keep_alive()) for child in children]
            tasks.append(asyncio.create_task(_judge(children, health)))
            yield Running(address(host, port), address(host, http_port), limits, replace_keys)
        finally:
            await _cancel(*tasks)
            patience = options.drain_seconds + LAST_FINALS_SECONDS + 1
            await asyncio.gather(*(worker.stop(patience) for worker in children[len(devices) :]))
            await asyncio.gather(*(engine.stop(0) for engine in children[: len(devices)]))
            await _cancel(sending)


async def _cancel(*tasks: asyncio.Task[Any]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def _judge(children: Sequence[Child], health: ctypes.c_int) -> None:
    while True:
        await asyncio.sleep(_CHECK_SECONDS)
        states = {child.check(_CHECK_SECONDS) for child in children}
        if (
            state := Health.UNHEALTHY if Health.UNHEALTHY in states else min(states)
        ) != health.value:
            level = logging.INFO if state is Health.READY else logging.ERROR
            log.log(level, "The server is now %s.", state.name.lower())
            health.value = state


async def _send_totals(workers: Rendezvous, children: Sequence[Child]) -> None:
    """One at a time, however many ask."""
    loop = asyncio.get_running_loop()
    async for connection in workers.connections():
        with connection, suppress(OSError):
            connection.setblocking(False)
            text = await asyncio.to_thread(generate_latest, _Totals(children))
            await asyncio.wait_for(loop.sock_sendall(connection, text), _CHECK_SECONDS)
