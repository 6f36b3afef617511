"""The HTTP port: its APIs, the page, health checks and metrics."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from paraserve.api import page
from paraserve.api.funasr import funasr_api
from paraserve.api.gate import REQUEST_ID, Gate
from paraserve.api.http_calls import CALL_ID, check_certificate, errors_as_json
from paraserve.api.openai import OpenAiApi
from paraserve.api.origins import cors_headers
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

    async def root(request: web.Request) -> web.StreamResponse:
        if request.headers.get("Upgrade", "").lower() == "websocket":
            return await funasr_api(gate, request)
        return await page.static_file("index.html", request)

    async def preflight(_: web.Request) -> web.Response:
        return web.Response(status=204)

    async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(cors_headers(request, options.security))
        response.headers["X-Content-Type-Options"] = "nosniff"
        if CALL_ID in request:
            response.headers[REQUEST_ID] = request[CALL_ID]

    options, openai = gate.options, OpenAiApi(gate)
    app = web.Application(middlewares=[errors_as_json], client_max_size=page.LARGEST_BODY_BYTES)
    app.on_response_prepare.append(add_headers)
    app.add_routes(
        [
            web.get("/", root),
            *(web.get(f"/{name}", partial(page.static_file, name)) for name in page.FILES),
            web.post("/v1/subtitles.{format:srt|vtt}", partial(page.make_subtitles, gate)),
            web.post("/v1/audio/transcriptions", openai.transcribe),
            web.get("/v1/models", openai.models),
            web.options("/v1/{path:.*}", preflight),
            web.get("/metrics", metrics),
            web.get("/healthz", health),
            web.get("/readyz", readiness),
        ]
    )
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
