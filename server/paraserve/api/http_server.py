"""The HTTP port: its APIs, the page, health checks and metrics."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from paraserve.api.call import REQUEST_ID
from paraserve.api.funasr.protocol import funasr_api
from paraserve.api.gate import Gate
from paraserve.api.health import Health
from paraserve.api.http import page
from paraserve.api.http.calls import CALL_ID, authorization, check_certificate, errors_as_json
from paraserve.api.http.connections import Connections
from paraserve.api.http.origins import check_origin, cors_headers, is_websocket
from paraserve.api.openai import client_secrets
from paraserve.api.openai.models import list_models, retrieve_model
from paraserve.api.openai.realtime import create_client_secret, realtime_api
from paraserve.api.openai.transcriptions import OpenAiApi
from paraserve.api.ports import SILENT_SECONDS, address, cannot_listen
from paraserve.api.tls import http_context
from paraserve.errors import ParaserveError, quoted

Scrape = Callable[[], Awaitable[bytes]]


class UnknownRouteError(ParaserveError):
    status = "NOT_FOUND"


@asynccontextmanager
async def open_http(gate: Gate, scrape: Scrape, *, shared: bool) -> AsyncIterator[str]:
    """Gives the address."""

    async def metrics(request: web.Request) -> web.Response:
        check_certificate(request, options.security)
        check_origin(request, options)
        gate.keys.check(request.headers.get("authorization", ""))
        return web.Response(body=await scrape(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def health(_: web.Request) -> web.Response:
        if gate.health() is Health.UNHEALTHY:
            return web.Response(status=503, text="hung or failing; see the log\n")
        return web.Response(text="alive\n")

    async def readiness(_: web.Request) -> web.Response:
        if gate.ready:
            return web.Response(text="ready\n")
        return web.Response(status=503, text="not ready\n")

    async def root(request: web.Request) -> web.StreamResponse:
        if is_websocket(request):
            return await funasr_api(gate, request)
        return await page.static_file("index.html", request)

    async def realtime(request: web.Request) -> web.StreamResponse:
        await client_secrets.find_key(gate.keys, authorization(request))
        return await realtime_api(gate, request)

    async def elsewhere(request: web.Request) -> web.StreamResponse:
        if is_websocket(request) and not request.path.startswith("/v1/"):
            return await funasr_api(gate, request)  # FunASR's servers take any path.
        raise UnknownRouteError(
            f"There is no {request.method} {quoted(request.path)}. To transcribe a file, POST it to"
            " /v1/audio/transcriptions."
        )

    async def preflight(_: web.Request) -> web.Response:
        return web.Response(status=204)

    async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(cors_headers(request, options.security))
        response.headers["X-Content-Type-Options"] = "nosniff"
        if CALL_ID in request:
            response.headers[REQUEST_ID] = request[CALL_ID]

    options = gate.options
    openai = OpenAiApi(gate)
    app = web.Application(middlewares=[errors_as_json])
    post = partial(web.post, expect_handler=_wait_for_admission)
    app.on_response_prepare.append(add_headers)
    app.add_routes(
        [
            web.get("/", root),
            *(web.get(f"/{name}", partial(page.static_file, name)) for name in page.FILES),
            post("/v1/subtitles.{format:srt|vtt}", partial(page.make_subtitles, gate)),
            post("/v1/audio/transcriptions", openai.transcribe),
            web.get("/v1/realtime", realtime),
            post("/v1/realtime/client_secrets", partial(create_client_secret, gate)),
            web.get("/v1/models", partial(list_models, gate)),
            # A hub id has a slash.
            web.get("/v1/models/{name:.+}", partial(retrieve_model, gate)),
            web.options("/v1/{path:.*}", preflight),
            web.get("/metrics", metrics),
            web.get("/healthz", health),
            web.get("/readyz", readiness),
            web.route("*", "/{path:.*}", elsewhere, expect_handler=_wait_for_admission),
        ]
    )
    runner = web.AppRunner(app)
    await runner.setup()
    assert runner.server
    connections = Connections(runner.server)
    context = http_context(options.security)
    try:
        listener = await asyncio.get_running_loop().create_server(
            connections,
            options.host,
            options.http_port,
            ssl=context,
            ssl_handshake_timeout=SILENT_SECONDS if context else None,
            reuse_port=shared,
            backlog=2048,
        )
    except OSError as error:
        raise cannot_listen(options.host, options.http_port, "--http-port") from error
    try:
        yield address(options.host, listener.sockets[0].getsockname()[1])
    finally:
        listener.close()
        connections.pre_shutdown()
        await connections.shutdown(0.5)  # The gate has drained by now.
        await runner.cleanup()


async def _wait_for_admission(_: web.Request) -> None:
    """A client that asks before it sends its body gets its answer from `accept_body`."""
