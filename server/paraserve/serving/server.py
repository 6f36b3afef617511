"""Both ports in front of one recognizer."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    suppress,
)
from functools import partial

from prometheus_client import generate_latest

from paraserve.api.gate import LAST_FINALS_SECONDS, Gate
from paraserve.api.grpc_server import GrpcPort
from paraserve.api.http_server import Scrape, open_http
from paraserve.api.ports import Running
from paraserve.metrics import Metrics
from paraserve.recognition.recognizer import Recognizer
from paraserve.settings import EngineOptions, ServerOptions

OpenRecognizer = Callable[[Callable[[], None]], AbstractAsyncContextManager[Recognizer]]
"""Takes what to call, from any thread, if the engine is lost."""


def running_server(
    models: Sequence[str], engine: EngineOptions, options: ServerOptions
) -> AbstractAsyncContextManager[Running]:
    """A whole server in one process."""
    from paraserve.serving.local import open_recognizer  # A worker never loads models.

    metrics = Metrics()

    @asynccontextmanager
    async def open_here(on_loss: Callable[[], None]) -> AsyncIterator[Recognizer]:
        opening = open_recognizer(models, engine, metrics, options.limits, on_loss)
        with ExitStack() as stack:
            yield await asyncio.to_thread(stack.enter_context, opening)

    scrape = partial(asyncio.to_thread, generate_latest, metrics.registry)
    return open_apis(Gate(options, metrics), open_here, scrape, shared_ports=False)


@asynccontextmanager
async def open_apis(
    gate: Gate, open_recognizer: OpenRecognizer, scrape: Scrape, *, shared_ports: bool
) -> AsyncIterator[Running]:
    """The ports open first, so that a clash shows at once and probes get answers during loading."""
    lost, loop = asyncio.Event(), asyncio.get_running_loop()

    def on_loss() -> None:
        gate.ready = False
        with suppress(RuntimeError):  # The loop may have closed.
            loop.call_soon_threadsafe(lost.set)

    async def drain() -> None:
        patience = 0 if lost.is_set() else gate.options.drain_seconds
        grace = patience + LAST_FINALS_SECONDS
        await asyncio.gather(gate.drain(patience), grpc_port.stop(grace))

    async with AsyncExitStack() as stack:
        outlives_calls = await stack.enter_async_context(AsyncExitStack())
        http = await stack.enter_async_context(open_http(gate, scrape, shared=shared_ports))
        grpc_port = GrpcPort(gate, shared=shared_ports)
        await grpc_port.start()
        stack.callback(asyncio.create_task(gate.end_idle_calls()).cancel)
        stack.push_async_callback(drain)
        gate.recognizer = await outlives_calls.enter_async_context(open_recognizer(on_loss))
        gate.ready = True
        await grpc_port.announce()
        yield Running(grpc_port.address, http, gate.recognizer.describe_limits(), lost)
