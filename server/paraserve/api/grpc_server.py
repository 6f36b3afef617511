"""The gRPC port: the speech service, health and reflection."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, AsyncExitStack, ExitStack, asynccontextmanager

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from paraserve import wire
from paraserve.api.grpc_door import SpeechDoor
from paraserve.api.ports import address, cannot_listen
from paraserve.metrics import Metrics
from paraserve.options import ServerOptions
from paraserve.recognition.recognizer import Recognizer
from paraserve.v1 import speech_pb2, speech_pb2_grpc

GRACE_SECONDS = 20

_SERVICE = speech_pb2.DESCRIPTOR.services_by_name["Speech"].full_name
_OPTIONS = (
    ("grpc.max_receive_message_length", wire.MAX_MESSAGE_BYTES),
    # Finds clients that vanished without closing, so that their streams are freed.
    ("grpc.keepalive_time_ms", 60_000),
    # By default, a burst of over a thousand new calls is cancelled before admission sees it.
    ("grpc.server.max_pending_requests", 20_000),
    ("grpc.server.max_pending_requests_hard_limit", 30_000),
)


@asynccontextmanager
async def open_grpc(
    options: ServerOptions,
    metrics: Metrics,
    core: AbstractContextManager[Recognizer],
    *,
    shared_port: bool = False,
) -> AsyncIterator[str]:
    """Gives the address once `core` has loaded. Until then, probes get NOT_SERVING."""
    door, health_service = SpeechDoor(metrics), health.aio.HealthServicer()

    async def announce(status: health_pb2.HealthCheckResponse.ServingStatus) -> None:
        for service in (health.OVERALL_HEALTH, _SERVICE):
            await health_service.set(service, status)

    # Left to itself, gRPC lets a second server start on the port and take half the calls.
    server = grpc.aio.server(options=(*_OPTIONS, ("grpc.so_reuseport", int(shared_port))))
    speech_pb2_grpc.add_SpeechServicer_to_server(door, server)
    health_pb2_grpc.add_HealthServicer_to_server(health_service, server)
    reflection.enable_server_reflection(
        (_SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME), server
    )
    try:
        port = server.add_insecure_port(address(options.host, options.port))
    except RuntimeError as error:
        raise cannot_listen(options.host, options.port, "--port") from error
    await announce(health_pb2.HealthCheckResponse.NOT_SERVING)
    async with AsyncExitStack() as stack:
        outlives_calls = stack.enter_context(ExitStack())
        await server.start()
        stack.push_async_callback(server.stop, GRACE_SECONDS)
        door.recognizer = await asyncio.to_thread(outlives_calls.enter_context, core)
        await announce(health_pb2.HealthCheckResponse.SERVING)
        stack.push_async_callback(health_service.enter_graceful_shutdown)
        yield address(options.host, port)
