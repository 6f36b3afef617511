"""Takes a gRPC call through the gate, and turns its failure into a status."""

from collections.abc import Awaitable, Callable
from typing import Any

import grpc

from paraserve.api.gate import REQUEST_ID, Call, ClientGoneError, Gate
from paraserve.errors import ParaserveError
from paraserve.recognition.recognizer import Recognizer

Context = grpc.aio.ServicerContext[Any, Any]
"""Its `read` is faster than iterating over requests. It gives a false value only at the end."""
Handler = Callable[[Any, Any, Context, Call, Recognizer], Awaitable[Any]]


class GrpcApi:
    def __init__(self, gate: Gate) -> None:
        self.gate = gate


def gated(method: str) -> Callable[[Handler], Callable[[GrpcApi, Any, Context], Awaitable[Any]]]:
    """Gives an API's method its call and the recognizer, after the request and its context."""

    def wrap(handler: Handler) -> Callable[[GrpcApi, Any, Context], Awaitable[Any]]:
        async def handle(api: GrpcApi, request: Any, context: Context) -> Any:
            metadata: Any = context.invocation_metadata() or ()
            call = api.gate.call(method, dict(metadata))
            context.set_trailing_metadata(((REQUEST_ID, call.id),))
            try:
                with call as recognizer:
                    try:
                        return await handler(api, request, context, call, recognizer)
                    except grpc.aio.InternalError as error:
                        raise ClientGoneError from error
            except ParaserveError as error:
                # An abort would keep the call's frames, and so its audio, in a reference cycle.
                context.set_code(grpc.StatusCode[error.status])
                context.set_details(str(error))
                return None

        return handle

    return wrap
