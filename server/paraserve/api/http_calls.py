"""What the APIs on the HTTP port share."""

from collections.abc import Iterator
from contextlib import contextmanager

from aiohttp import web
from aiohttp.typedefs import Handler

from paraserve.api.gate import Call, Gate
from paraserve.api.origins import check_origin
from paraserve.errors import ParaserveError, UnauthenticatedError
from paraserve.recognition.recognizer import Recognizer
from paraserve.settings import Security

CALL_ID = web.RequestKey("call_id", str)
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
def http_call(gate: Gate, method: str, request: web.Request) -> Iterator[tuple[Call, Recognizer]]:
    headers = request.headers.copy()
    # A browser cannot put a header on a WebSocket.
    if "api_key" in request.query and "Upgrade" in headers:
        headers["authorization"] = f"Bearer {request.query['api_key']}"
    call = gate.call(method, headers)
    request[CALL_ID] = call.id
    with call as recognizer:
        check_certificate(request, gate.options.security)
        check_origin(request, gate.options.security)
        yield call, recognizer


def check_certificate(request: web.Request, security: Security) -> None:
    if security.tls_client_ca and not request.get_extra_info("peercert"):
        raise UnauthenticatedError("This server needs a client certificate.")


@web.middleware
async def errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    """In the form that OpenAI's clients read."""
    try:
        return await handler(request)
    except ParaserveError as error:
        status = _STATUSES.get(error.status, 500)
        kind = "invalid_request_error" if status < 500 else "server_error"
        body = {"message": str(error), "type": kind, "param": None, "code": error.status.lower()}
        return web.json_response({"error": body}, status=status)
