"""gRPC's health and reflection services. They need no key, so they get very little."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from paraserve.api.gate import Gate
from paraserve.api.grpc.calls import Context, add_service
from paraserve.process import to_its_end

_HEALTH = health_pb2.DESCRIPTOR.services_by_name["Health"]
_REFLECTION = reflection_pb2.DESCRIPTOR.services_by_name["ServerReflection"]
_Status = health_pb2.HealthCheckResponse
_REQUEST_BYTES, _REQUEST_SECONDS = 4096, 5
# gRPC holds up to a whole message for each read that is under way.
_MAX_READS, _MAX_WATCHERS = 4, 4096
_WATCH_SECONDS = 0.5


class Probes:
    def __init__(self, server: grpc.aio.Server, gate: Gate, services: Sequence[str]) -> None:
        self._gate, self._services = gate, {"", *services}
        self._reflection = reflection.aio.ReflectionServicer(
            [*services, _HEALTH.full_name, _REFLECTION.full_name]
        )
        self._health_reads = asyncio.Semaphore(_MAX_READS)
        self._reflection_reads = asyncio.Semaphore(_MAX_READS)
        self._watchers = 0
        add_service(server, _HEALTH, {"Check": self._check, "Watch": self._watch})
        add_service(server, _REFLECTION, {"ServerReflectionInfo": self._reflect})

    async def _check(self, _: Any, context: Context) -> None:
        if request := await _read(context, health_pb2.HealthCheckRequest, self._health_reads):
            if request.service in self._services:
                await context.write(self._status(request.service))
            else:
                context.set_code(grpc.StatusCode.NOT_FOUND)

    async def _watch(self, _: Any, context: Context) -> None:
        request = await _read(context, health_pb2.HealthCheckRequest, self._health_reads)
        if self._watchers >= _MAX_WATCHERS:
            context.set_code(grpc.StatusCode.RESOURCE_EXHAUSTED)
            return
        self._watchers, sent = self._watchers + 1, None
        try:
            while request and not self._gate.closed:
                if (status := self._status(request.service)) != sent:
                    await context.write(sent := status)
                await asyncio.sleep(_WATCH_SECONDS)
        finally:
            self._watchers -= 1

    async def _reflect(self, _: Any, context: Context) -> None:
        async def requests() -> AsyncIterator[Any]:
            kind = reflection_pb2.ServerReflectionRequest
            while request := await _read(context, kind, self._reflection_reads):
                yield request

        async for response in self._reflection.ServerReflectionInfo(requests(), context):
            await context.write(response.SerializeToString())

    def _status(self, service: str) -> bytes:
        status = _Status.SERVING if self._gate.ready else _Status.NOT_SERVING
        known = service in self._services
        return bytes(
            _Status(status=status if known else _Status.SERVICE_UNKNOWN).SerializeToString()
        )


async def _read(context: Context, kind: Any, reads: asyncio.Semaphore) -> Any:
    """None at the end, and with a status set if the request is late, large or malformed."""
    with suppress(TimeoutError, DecodeError):
        async with asyncio.timeout(_REQUEST_SECONDS), reads:
            data: Any = await to_its_end(context.read())
        if not isinstance(data, bytes):
            return None
        if len(data) <= _REQUEST_BYTES:
            return kind.FromString(data)
    context.set_code(grpc.StatusCode.INVALID_ARGUMENT)
    context.set_details(f"Send up to {_REQUEST_BYTES} bytes, within {_REQUEST_SECONDS} s.")
    return None
