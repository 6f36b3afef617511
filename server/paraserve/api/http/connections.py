"""Bounds the HTTP port's connections, in number and in how long they may say nothing."""

import asyncio
from collections.abc import Awaitable, Callable

from aiohttp import web

from paraserve.api.ports import SILENT_SECONDS, max_connections

# Longer than balancers keep an unused connection, so that it is they who close it.
_KEEP_ALIVE_SECONDS = 75


class Connections(web.Server):
    def __init__(self, app: web.Server) -> None:
        super().__init__(
            self._handle,
            request_factory=app.request_factory,
            handler_cancellation=True,  # Work ends with its caller.
            access_log=None,
            keepalive_timeout=_KEEP_ALIVE_SECONDS,
            auto_decompress=False,  # A few kilobytes could become gigabytes.
        )
        self._app: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]] = app.request_handler
        self._max_count = max_connections()
        self._count = 0
        self._waiting: dict[web.RequestHandler, asyncio.TimerHandle | None] = {}
        """Those with no request under way, oldest first, and a timer if they have never had one."""

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        loop = asyncio.get_running_loop()
        self._count += 1
        self._waiting[handler] = loop.call_later(SILENT_SECONDS, handler.force_close)
        if self._count > self._max_count:
            oldest = next(iter(self._waiting))
            self._stop_waiting(oldest)
            loop.call_soon(oldest.force_close)

    def connection_lost(
        self, handler: web.RequestHandler, exc: BaseException | None = None
    ) -> None:
        super().connection_lost(handler, exc)
        self._count -= 1
        self._stop_waiting(handler)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        self._stop_waiting(request.protocol)
        try:
            return await self._app(request)
        finally:
            if request.transport:
                self._waiting[request.protocol] = None

    def _stop_waiting(self, handler: web.RequestHandler) -> None:
        timer = self._waiting.pop(handler, None)
        if timer:
            timer.cancel()
