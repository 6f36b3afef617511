"""Opens the doors, loads the models, and shuts down in good order."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

import grpc
from aiohttp import web
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from paraserve import wire
from paraserve.api.grpc_door import SpeechDoor
from paraserve.api.http_door import make_app
from paraserve.errors import SetupError
from paraserve.local import open_recognizer
from paraserve.metrics import Metrics
from paraserve.options import EngineOptions, ServerOptions
from paraserve.v1 import speech_pb2, speech_pb2_grpc

log = logging.getLogger(__name__)

_SERVICE = speech_pb2.DESCRIPTOR.services_by_name["Speech"].full_name
_GRACE_SECONDS = 20
_GRPC_OPTIONS = (
    ("grpc.max_receive_message_length", wire.MAX_MESSAGE_BYTES),
    # Otherwise a second server on the same port starts silently and takes half the calls.
    ("grpc.so_reuseport", 0),
    # Finds clients that vanished without closing, so that their streams are freed.
    ("grpc.keepalive_time_ms", 60_000),
    # By default, a burst of over a thousand new calls is cancelled before admission sees it.
    ("grpc.server.max_pending_requests", 20_000),
    ("grpc.server.max_pending_requests_hard_limit", 30_000),
)


@dataclass(frozen=True)
class Addresses:
    grpc: str
    http: str


@asynccontextmanager
async def running_server(
    models: Sequence[str], engine: EngineOptions, options: ServerOptions
) -> AsyncIterator[Addresses]:
    """The ports open first, so that a clash shows at once and probes get answers during loading."""
    metrics, ready = Metrics(), asyncio.Event()
    door, health_service = SpeechDoor(metrics), health.aio.HealthServicer()
    host = f"[{options.host}]" if ":" in options.host else options.host

    async def announce(status: health_pb2.HealthCheckResponse.ServingStatus) -> None:
        for service in (health.OVERALL_HEALTH, _SERVICE):
            await health_service.set(service, status)

    async with AsyncExitStack() as stack:
        core_stack = await stack.enter_async_context(AsyncExitStack())
        http = web.AppRunner(make_app(metrics, ready.is_set), access_log=None)
        await http.setup()
        stack.push_async_callback(http.cleanup)
        try:
            await web.TCPSite(http, options.host, options.http_port).start()
        except OSError as error:
            raise _cannot_listen(host, options.http_port, "--http-port") from error

        server = grpc.aio.server(options=_GRPC_OPTIONS)
        speech_pb2_grpc.add_SpeechServicer_to_server(door, server)
        health_pb2_grpc.add_HealthServicer_to_server(health_service, server)
        services = (_SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME)
        reflection.enable_server_reflection(services, server)
        try:
            port = server.add_insecure_port(f"{host}:{options.port}")
        except RuntimeError as error:
            raise _cannot_listen(host, options.port, "--port") from error
        await announce(health_pb2.HealthCheckResponse.NOT_SERVING)
        await server.start()
        stack.push_async_callback(server.stop, _GRACE_SECONDS)

        opening = open_recognizer(models, engine, metrics, options.max_requests)
        door.recognizer = await asyncio.to_thread(core_stack.enter_context, opening)
        await announce(health_pb2.HealthCheckResponse.SERVING)
        stack.push_async_callback(health_service.enter_graceful_shutdown)
        ready.set()
        stack.callback(ready.clear)
        addresses = Addresses(f"{host}:{port}", f"{host}:{http.addresses[0][1]}")
        log.info("Ready: gRPC on %s, metrics on http://%s/metrics", addresses.grpc, addresses.http)
        yield addresses


def _cannot_listen(host: str, port: int, option: str) -> SetupError:
    return SetupError(
        f"Cannot listen on {host}:{port}: the port is in use, or the address is not this machine's."
        f" Change {option} or --host."
    )
