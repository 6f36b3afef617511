"""Takes a gRPC call through the gate, and turns its failure into a status."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import grpc

from paraserve.api.gate import REQUEST_ID, Call, ClientGoneError, Gate
from paraserve.errors import ParaserveError
from paraserve.recognition.recognizer import Recognizer

Context = grpc.aio.ServicerContext[Any, Any]


@asynccontextmanager
async def grpc_call(
    gate: Gate, method: str, context: Context
) -> AsyncIterator[tuple[Call, Recognizer]]:
    metadata: Any = context.invocation_metadata() or ()
    call = gate.call(method, dict(metadata))
    context.set_trailing_metadata(((REQUEST_ID, call.id),))
    try:
        with call as core:
            try:
                yield call, core
            except grpc.aio.InternalError as error:
                raise ClientGoneError from error
    except ClientGoneError:
        pass
    except ParaserveError as error:
        await context.abort(grpc.StatusCode[error.status], str(error))
