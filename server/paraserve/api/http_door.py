"""Metrics and health checks."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.registry import Collector

from paraserve.api.ports import address, cannot_listen
from paraserve.options import ServerOptions


@asynccontextmanager
async def open_http(
    options: ServerOptions, metrics: Collector, is_ready: Callable[[], bool]
) -> AsyncIterator[str]:
    """Gives the address."""

    async def show_metrics(_: web.Request) -> web.Response:
        body = await asyncio.to_thread(generate_latest, metrics)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def health(_: web.Request) -> web.Response:
        return web.Response(text="alive\n")

    async def readiness(_: web.Request) -> web.Response:
        return (
            web.Response(text="ready\n")
            if is_ready()
            else web.Response(status=503, text="not ready\n")
        )

    app = web.Application()
    for path, handler in (("/metrics", show_metrics), ("/healthz", health), ("/readyz", readiness)):
        app.router.add_get(path, handler)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, options.host, options.http_port).start()
        except OSError as error:
            raise cannot_listen(options.host, options.http_port, "--http-port") from error
        yield address(options.host, runner.addresses[0][1])
    finally:
        await runner.cleanup()
