"""What the APIs on the HTTP port share."""

from collections.abc import Iterator
from contextlib import contextmanager

from aiohttp import web
from aiohttp.typedefs import Handler

from paraserve.api.call import Call
from paraserve.api.gate import Gate
from paraserve.api.http.origins import check_origin
from paraserve.api.parsing import JSON_GROWTH
from paraserve.errors import (
    InvalidRequestError,
    ParaserveError,
    TooLargeError,
    UnauthenticatedError,
)
from paraserve.recognition.recognizer import Recognizer
from paraserve.settings import Security

CALL_ID = web.RequestKey("call_id", str)
_PART_BYTES = 1 << 20
_KEY_PROTOCOL = "openai-insecure-api-key."
_STATUSES = {
    "INVALID_ARGUMENT": 400,
    "FAILED_PRECONDITION": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "DEADLINE_EXCEEDED": 408,
    "OUT_OF_RANGE": 413,
    "RESOURCE_EXHAUSTED": 429,
    "UNAVAILABLE": 503,
}


@contextmanager
def http_call(
    gate: Gate, method: str, request: web.Request, kind: type[Call] = Call
) -> Iterator[tuple[Call, Recognizer]]:
    headers = request.headers.copy()
    headers["authorization"] = authorization(request)
    call = kind(method, headers, request.remote or "", gate.options)
    request[CALL_ID] = call.id
    with gate.open(call) as recognizer:
        check_certificate(request, gate.options.security)
        check_origin(request, gate.options)
        yield call, recognizer


def authorization(request: web.Request) -> str:
    """A browser cannot put a header on a WebSocket, so there a key may come in two other ways."""
    if "Upgrade" in request.headers:
        offers = map(str.strip, request.headers.get("Sec-WebSocket-Protocol", "").split(","))
        keys = (
            each.removeprefix(_KEY_PROTOCOL) for each in offers if each.startswith(_KEY_PROTOCOL)
        )
        key = request.query.get("api_key") or next(keys, "")
        if key:
            return f"Bearer {key}"
    return request.headers.get("authorization", "")


async def accept_body(request: web.Request) -> None:
    """Call once the request is admitted."""
    if request.headers.get("Content-Encoding", "identity").lower() != "identity":
        raise InvalidRequestError(
            "Send the body with no Content-Encoding; compress the audio itself."
        )
    if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")


async def read_body(call: Call, request: web.Request, max_bytes: int) -> bytes:
    """For JSON."""
    too_large = TooLargeError(f"The body is over {max_bytes >> 10:,} KiB.")
    if (request.content_length or 0) > max_bytes:
        raise too_large
    await accept_body(request)
    body = bytearray()
    while part := await call.lease.read(request.content.readany()):
        body += part
        if len(body) > max_bytes:
            raise too_large
        call.hold_message(JSON_GROWTH * len(body))
    return bytes(body)


async def begin_answer(request: web.Request, response: web.StreamResponse) -> None:
    if request.transport:
        request.transport.set_write_buffer_limits(0)  # A write then ends when its bytes have left.
    await response.prepare(request)


async def answer(
    call: Call, request: web.Request, response: web.StreamResponse, body: bytes
) -> web.StreamResponse:
    """Sends it within the call, so that stopping waits for it and the log tells if it failed."""
    response.content_length, response.charset = len(body), "utf-8"
    call.hold_answer(len(body))
    await begin_answer(request, response)
    for start in range(0, len(body), _PART_BYTES):
        await call.lease.write(response.write(body[start : start + _PART_BYTES]))
    await call.lease.write(response.write_eof())
    call.answered = True
    return response


def check_certificate(request: web.Request, security: Security) -> None:
    if security.tls_client_ca and not request.get_extra_info("peercert"):
        raise UnauthenticatedError("This server needs a client certificate.")


@web.middleware
async def errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except ParaserveError as error:
        if request.writer.output_size and request.transport:
            request.transport.abort()  # An answer has begun, and can only be cut short.
        status = _STATUSES.get(error.status, 500)
        return web.json_response({"error": error_fields(error)}, status=status)


def error_fields(error: ParaserveError) -> dict[str, str | None]:
    """In the form that OpenAI's clients read."""
    kind = "invalid_request_error" if _STATUSES.get(error.status, 500) < 500 else "server_error"
    return {"message": str(error), "type": kind, "param": None, "code": error.status.lower()}
