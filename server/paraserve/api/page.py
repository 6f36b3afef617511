"""The page at /, and the subtitles that it offers."""

from importlib.resources import files

from aiohttp import web

from paraserve.api.gate import Gate
from paraserve.api.http_calls import accept_body, answer, http_call
from paraserve.api.parsing import load_json
from paraserve.errors import InvalidRequestError, TooLargeError
from paraserve.text import subtitles
from paraserve.types import Segment, Word

FILES = {
    "index.html": "text/html",
    "page.js": "text/javascript",
    "page.css": "text/css",
    "microphone.js": "text/javascript",
}
_POLICY = (
    "default-src 'self'; media-src blob:; img-src data:; base-uri 'none'; frame-ancestors 'none'"
)
# Half a minute of the fastest speech, several times over.
_MOST_WORDS = 1000
# A day of speech, and how much more memory it takes as objects than as JSON.
_LARGEST_BODY_BYTES, _MOST_VALUES, _GROWTH = 32 << 20, 2_000_000, 12


async def static_file(name: str, _: web.Request) -> web.Response:
    text = files("paraserve").joinpath("bundled/page", name).read_text("utf-8")
    headers = {"Content-Security-Policy": _POLICY, "Cache-Control": "no-cache"}
    return web.Response(text=text, content_type=FILES[name], headers=headers)


async def make_subtitles(gate: Gate, request: web.Request) -> web.StreamResponse:
    """From segments that the page was sent, so that they say exactly what it shows."""
    with http_call(gate, "subtitles", request) as (call, _):
        _check_size(request.content_length or 0)
        await accept_body(request)
        body = bytearray()
        while part := await call.read(request.content.readany()):
            body += part
            _check_size(len(body))
            call.hold(_GROWTH * len(body))
        # Even a short body can hold many words.
        size = _GROWTH * len(body)
        text = await call.account.by_size(size, _render, bytes(body), request.match_info["format"])
        response = web.StreamResponse(headers={"Content-Type": "text/plain"})
        return await answer(call, request, response, text.encode(errors="replace"))


def _check_size(size: int) -> None:
    if size > _LARGEST_BODY_BYTES:
        raise TooLargeError("The segments are over 32 MiB.")


def _render(body: bytes, kind: str) -> str:
    try:
        segments = [
            Segment(**each | {"words": [Word(**word) for word in each["words"]]})
            for each in load_json(body, _MOST_VALUES)
        ]
        if any(len(segment.words) > _MOST_WORDS for segment in segments):
            raise ValueError
        return subtitles.WRITERS[kind](segments)
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError):
        raise InvalidRequestError("The body must be a JSON list of segments with words.") from None
