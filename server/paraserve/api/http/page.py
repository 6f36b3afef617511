"""The page at /, and the subtitles that it offers."""

from importlib.resources import files

from aiohttp import web

from paraserve.api.gate import Gate
from paraserve.api.http.calls import answer, http_call, read_body
from paraserve.api.parsing import JSON_GROWTH, load_json
from paraserve.errors import InvalidRequestError
from paraserve.text import subtitles
from paraserve.types import Segment, Word

FILES = {
    "index.html": "text/html",
    "page.css": "text/css",
    **dict.fromkeys(
        ("page.js", "server.js", "transcript.js", "player.js", "microphone.js"), "text/javascript"
    ),
}
_POLICY = (
    "default-src 'self'; media-src blob:; img-src data:; base-uri 'none'; frame-ancestors 'none'"
)
# Half a minute of the fastest speech, several times over.
_MAX_WORDS = 1000
# A day of speech.
_MAX_BODY_BYTES = 32 << 20
_MAX_VALUES = 2_000_000


async def static_file(name: str, _: web.Request) -> web.Response:
    text = files("paraserve").joinpath("bundled/page", name).read_text("utf-8")
    headers = {"Content-Security-Policy": _POLICY, "Cache-Control": "no-cache"}
    return web.Response(text=text, content_type=FILES[name], headers=headers)


async def make_subtitles(gate: Gate, request: web.Request) -> web.StreamResponse:
    """From segments that the page was sent, so that they say exactly what it shows."""
    with http_call(gate, "subtitles", request) as (call, _):
        body = await read_body(call, request, _MAX_BODY_BYTES)
        size = JSON_GROWTH * len(body)
        text = await call.lease.run_by_size(size, _render, body, request.match_info["format"])
        response = web.StreamResponse(headers={"Content-Type": "text/plain"})
        return await answer(call, request, response, text.encode(errors="replace"))


def _render(body: bytes, kind: str) -> str:
    try:
        segments = [
            Segment(**each | {"words": [Word(**word) for word in each["words"]]})
            for each in load_json(body, _MAX_VALUES)
        ]
        if any(len(segment.words) > _MAX_WORDS for segment in segments):
            raise ValueError
        return subtitles.WRITERS[kind](segments)
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError):
        raise InvalidRequestError("The body must be a JSON list of segments with words.") from None
