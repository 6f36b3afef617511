"""A whole server in one process."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from paraserve.api.grpc_server import open_grpc
from paraserve.api.http_door import open_http
from paraserve.api.ports import Addresses
from paraserve.local import open_recognizer
from paraserve.metrics import Metrics
from paraserve.options import EngineOptions, ServerOptions


@asynccontextmanager
async def running_server(
    models: Sequence[str], engine: EngineOptions, options: ServerOptions
) -> AsyncIterator[Addresses]:
    """The ports open first, so that a clash shows at once and probes get answers during loading."""
    metrics, ready = Metrics(), asyncio.Event()
    core = open_recognizer(models, engine, metrics, options.max_requests)
    async with (
        open_http(options, metrics.registry, ready.is_set) as http,
        open_grpc(options, metrics, core) as grpc,
    ):
        ready.set()
        try:
            yield Addresses(grpc, http)
        finally:
            ready.clear()
