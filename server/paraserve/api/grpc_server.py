"""The gRPC port: both speech services, health and reflection."""

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from paraserve.api.gate import Gate
from paraserve.api.ports import address, cannot_listen
from paraserve.api.riva import RivaApi
from paraserve.api.speech import SpeechApi
from paraserve.api.tls import grpc_credentials
from paraserve.v1 import convert, riva_pb2, riva_pb2_grpc, speech_pb2, speech_pb2_grpc

_SERVICES = tuple(
    service.full_name
    for module in (speech_pb2, riva_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
)
_OPTIONS = (
    ("grpc.max_receive_message_length", convert.MAX_MESSAGE_BYTES),
    # Finds clients that vanished without closing, so that their streams are freed.
    ("grpc.keepalive_time_ms", 60_000),
    # By default, a burst of over a thousand new calls is cancelled before admission sees it.
    ("grpc.server.max_pending_requests", 20_000),
    ("grpc.server.max_pending_requests_hard_limit", 30_000),
)


class GrpcPort:
    """Until `announce`, probes get NOT_SERVING."""

    def __init__(self, gate: Gate, *, shared: bool) -> None:
        options = gate.options
        # Left to itself, gRPC lets a second server start on the port and take half the calls.
        server = grpc.aio.server(options=(*_OPTIONS, ("grpc.so_reuseport", int(shared))))
        self._server, self._health = server, health.aio.HealthServicer()
        speech_pb2_grpc.add_SpeechServicer_to_server(SpeechApi(gate), server)
        riva_pb2_grpc.add_RivaSpeechRecognitionServicer_to_server(RivaApi(gate), server)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, server)
        reflection.enable_server_reflection(
            (*_SERVICES, health.SERVICE_NAME, reflection.SERVICE_NAME), server
        )
        wanted = address(options.host, options.port)
        try:
            if credentials := grpc_credentials(options.security):
                port = server.add_secure_port(wanted, credentials)
            else:
                port = server.add_insecure_port(wanted)
        except RuntimeError as error:
            raise cannot_listen(options.host, options.port, "--port") from error
        self.address = address(options.host, port)

    async def start(self) -> None:
        await self._set_health(health_pb2.HealthCheckResponse.NOT_SERVING)
        await self._server.start()

    async def announce(self) -> None:
        await self._set_health(health_pb2.HealthCheckResponse.SERVING)

    async def stop(self, grace_seconds: float) -> None:
        """Sends clients elsewhere at once, and cancels the calls that outlast the grace."""
        await self._health.enter_graceful_shutdown()
        await self._server.stop(grace_seconds)

    async def _set_health(self, status: health_pb2.HealthCheckResponse.ServingStatus) -> None:
        for service in (health.OVERALL_HEALTH, *_SERVICES):
            await self._health.set(service, status)
