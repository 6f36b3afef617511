"""Takes a gRPC call through the gate, and turns its failure into a status."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from functools import cache
from typing import Any, TypeVar
from urllib.parse import unquote

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message import DecodeError, Message

from paraserve.api.call import REQUEST_ID, Call, ClientGoneError
from paraserve.api.gate import Gate
from paraserve.api.parsing import settings_bytes
from paraserve.errors import IdleError, InvalidRequestError, ParaserveError, check_size
from paraserve.limits.lease import INLINE_BYTES
from paraserve.process import to_its_end
from paraserve.recognition.recognizer import Recognizer
from paraserve.settings import ServerOptions

M = TypeVar("M", bound=Message)
Context = grpc.aio.ServicerContext[Any, Any]
Handler = Callable[["Rpc", Recognizer], Awaitable[None]]
Handlers = Mapping[str, tuple[str, Handler]]
"""By the name of each method, its name in logs and metrics, and what serves it."""

# Room for the most hotwords, in four-byte characters.
_SETTINGS_BYTES = 4_300_000
_CONFIG_SECONDS = 10
# A slow sender holds up its caller's other reads only this long.
_THROTTLE_SECONDS = 0.01
# Clients refuse 8 kB of metadata, in which a character may take twelve bytes.
_DETAILS_CHARACTERS = 600


class Rpc(Call):
    def __init__(self, method: str, context: Context, options: ServerOptions) -> None:
        metadata: Any = context.invocation_metadata() or ()
        super().__init__(method, dict(metadata), peer_address(context.peer()), options)
        self.settings_bytes = 0
        """The size of the last message without its audio, or more."""
        self._context = context
        self.add_trailers({})

    async def receive(self, kind: type[M]) -> M | None:
        """None once the client has sent everything."""
        # It runs to its end, since gRPC never frees the message of a cancelled read or write.
        data: Any = await self.lease.read(to_its_end(self._context.read()))
        if not isinstance(data, bytes):
            return None
        self.hold_message(2 * len(data))  # Once in the message, and once taken out of it.
        self.settings_bytes = settings_bytes(data) if len(data) > INLINE_BYTES else len(data)
        check_size("bytes of settings", self.settings_bytes, _SETTINGS_BYTES)
        try:
            return await self.lease.run_by_size(self.settings_bytes, kind.FromString, data)
        except DecodeError:
            raise InvalidRequestError(f"The message is no {kind.DESCRIPTOR.name}.") from None

    async def receive_throttled(
        self, kind: type[M], check: Callable[[], None] = lambda: None
    ) -> M | None:
        """For recordings. A burst is read a few at a time, so `check` can refuse the rest."""
        throttle = self.lease.read_throttle
        await throttle.acquire()
        release_once = cache(throttle.release)
        timer = asyncio.get_running_loop().call_later(_THROTTLE_SECONDS, release_once)
        try:
            check()
            return await self.receive(kind)
        finally:
            timer.cancel()
            release_once()

    async def receive_config(self, kind: type[M]) -> M:
        """A stream's first message, which has no audio to wait for."""
        try:
            async with asyncio.timeout(_CONFIG_SECONDS):
                return await self.receive(kind) or kind()
        except TimeoutError:
            raise IdleError(f"The stream sent no config within {_CONFIG_SECONDS} s.") from None

    async def send(self, message: Message) -> None:
        await self.lease.write(to_its_end(self._context.write(message.SerializeToString())))

    async def answer(self, message: Message) -> None:
        """The call's last message."""
        await self.send(message)
        self.answered = True

    def add_trailers(self, trailers: Mapping[str, str]) -> None:
        self._context.set_trailing_metadata(((REQUEST_ID, self.id), *trailers.items()))


def peer_address(peer: str) -> str:
    """gRPC names a peer as `ipv4:192.0.2.1:5000`, or as `ipv6:[::1]:5000` with URL escapes."""
    _, _, with_port = unquote(peer).partition(":")
    address, _, _ = with_port.rpartition(":")
    return address.strip("[]")


def add_service(
    server: grpc.aio.Server,
    service: ServiceDescriptor,
    handlers: Mapping[str, Callable[[Any, Context], Awaitable[None]]],
) -> None:
    """To gRPC every method is a stream of bytes, so that it reads nothing before it is asked to."""
    methods: Any = {
        name: grpc.stream_stream_rpc_method_handler(each) for name, each in handlers.items()
    }
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(service.full_name, methods)]
    )


def gated(gate: Gate, method: str, handler: Handler) -> Callable[[Any, Context], Awaitable[None]]:
    async def handle(_: Any, context: Context) -> None:
        try:
            rpc = Rpc(method, context, gate.options)
            with gate.open(rpc) as recognizer:
                try:
                    await handler(rpc, recognizer)
                except grpc.aio.InternalError as error:
                    raise ClientGoneError("The connection was lost.") from error
        except ClientGoneError:
            raise asyncio.CancelledError from None  # There is no one to send a status to.
        except ParaserveError as error:
            # An abort would keep the call's frames, and so its audio, in a reference cycle.
            context.set_code(grpc.StatusCode[error.status])
            context.set_details(str(error)[:_DETAILS_CHARACTERS].encode(errors="replace").decode())

    return handle
