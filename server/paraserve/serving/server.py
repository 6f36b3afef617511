"""Both ports in front of one service."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    closing,
    suppress,
)
from functools import partial

from prometheus_client import generate_latest

from paraserve.api.gate import LAST_FINALS_SECONDS, Gate
from paraserve.api.grpc_server import open_grpc
from paraserve.api.health import Health
from paraserve.api.http_server import Scrape, open_http
from paraserve.api.ports import Running
from paraserve.limits.counters import SharedCounters
from paraserve.limits.reaper import Reaper
from paraserve.messages.jobs import EnginePort
from paraserve.metrics import Metrics
from paraserve.process import usable_cores
from paraserve.recognition.service import Service
from paraserve.serving.background import in_background
from paraserve.settings import EngineOptions, ServerOptions

OpenEngine = Callable[[Callable[[], None]], AbstractAsyncContextManager[EnginePort]]
"""Takes what to call, from any thread, if the engine is lost."""
# The most that a model's longest batch takes beside its weights.
_BYTES_PER_THREAD = 512 << 20


def running_server(
    models: Sequence[str], settings: EngineOptions, options: ServerOptions
) -> AbstractAsyncContextManager[Running]:
    """A whole server in one process."""
    from paraserve.serving.local import open_engine  # A worker never loads models.

    metrics = Metrics()
    gate = Gate(options, metrics, lambda: Health.UNREADY)

    @asynccontextmanager
    async def open_here(on_loss: Callable[[], None]) -> AsyncIterator[EnginePort]:
        with ExitStack() as stack:
            opening = open_engine(models, settings, metrics, on_loss)
            engine = await asyncio.to_thread(lambda: stack.enter_context(opening))
            gate.health = lambda: Health.after_stall(engine.stalled_seconds())
            yield engine

    scrape = partial(asyncio.to_thread, generate_latest, metrics.registry)
    engine_bytes = _BYTES_PER_THREAD * (settings.threads or usable_cores())
    return open_apis(gate, open_here, scrape, SharedCounters(), engine_bytes)


@asynccontextmanager
async def open_apis(
    gate: Gate,
    open_engine: OpenEngine,
    scrape: Scrape,
    counters: SharedCounters,
    engine_bytes: int = 0,
) -> AsyncIterator[Running]:
    """The ports open first, so that a clash shows at once and probes get answers during loading."""
    lost = asyncio.Event()
    loop = asyncio.get_running_loop()
    shared = counters.workers > 1

    def on_loss() -> None:
        gate.serving = False
        with suppress(RuntimeError):  # The loop may have closed.
            loop.call_soon_threadsafe(lost.set)

    async def drain() -> None:
        """gRPC's clients are sent elsewhere at once."""
        patience = 0 if lost.is_set() else gate.options.drain_seconds
        await asyncio.gather(gate.drain(patience), grpc_server.stop(patience + LAST_FINALS_SECONDS))

    async with AsyncExitStack() as stack:
        # It is entered first, so that the engine and the reaper work until the drain is over.
        outlives_calls = await stack.enter_async_context(AsyncExitStack())
        http = await stack.enter_async_context(open_http(gate, scrape, shared=shared))
        grpc_server, grpc_address = open_grpc(gate, shared=shared)
        await grpc_server.start()
        stack.push_async_callback(drain)
        engine = await outlives_calls.enter_async_context(open_engine(on_loss))
        service = Service(engine, gate.options.limits, counters, gate.metrics)
        gate.service = outlives_calls.enter_context(closing(service))
        gate.serving = True
        reaper = Reaper(service.limiter, engine_bytes)
        reap = partial(reaper.run, gate.metrics.loop_lag.observe)
        await outlives_calls.enter_async_context(in_background("The watch on idle calls", reap))
        yield Running(grpc_address, http, service.describe_limits(), gate.replace_keys, lost)
