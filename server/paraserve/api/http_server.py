"""The HTTP port: health checks and metrics."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from paraserve.api.gate import Gate
from paraserve.api.http_calls import check_certificate, errors_as_json
from paraserve.api.ports import address, cannot_listen
from paraserve.api.tls import http_context

Scrape = Callable[[], Awaitable[bytes]]


@asynccontextmanager
async def open_http(gate: Gate, scrape: Scrape, *, shared: bool) -> AsyncIterator[str]:
    """Gives the address."""

    async def metrics(request: web.Request) -> web.Response:
        check_certificate(request, options.security)
        gate.keys.check(request.headers.get("authorization", ""))
        return web.Response(body=await scrape(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def health(_: web.Request) -> web.Response:
        return web.Response(text="alive\n")

    async def readiness(_: web.Request) -> web.Response:
        if gate.ready and gate.others_ready():
            return web.Response(text="ready\n")
        return web.Response(status=503, text="not ready\n")

    options, app = gate.options, web.Application(middlewares=[errors_as_json])
    for path, handler in (("/metrics", metrics), ("/healthz", health), ("/readyz", readiness)):
        app.router.add_get(path, handler)
    # The gate has drained by the time this stops, and work must end when its client goes.
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.5)
    await runner.setup()
    try:
        context = http_context(options.security)
        site = web.TCPSite(
            runner,
            options.host,
            options.http_port,
            ssl_context=context,
            reuse_port=shared,
            backlog=2048,
        )
        try:
            await site.start()
        except OSError as error:
            raise cannot_listen(options.host, options.http_port, "--http-port") from error
        yield address(options.host, runner.addresses[0][1])
    finally:
        await runner.cleanup()
