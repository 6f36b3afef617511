"""The page at /, and the subtitles that it offers."""

import asyncio
import json
from importlib.resources import files

from aiohttp import web

from paraserve.api.gate import Gate
from paraserve.api.http_calls import http_call
from paraserve.errors import InvalidRequestError, TooLargeError
from paraserve.text import subtitles
from paraserve.types import Segment, Word

LARGEST_BODY_BYTES = 32 << 20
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


async def static_file(name: str, _: web.Request) -> web.Response:
    text = files("paraserve").joinpath("bundled/page", name).read_text("utf-8")
    headers = {"Content-Security-Policy": _POLICY, "Cache-Control": "no-cache"}
    return web.Response(text=text, content_type=FILES[name], headers=headers)


async def make_subtitles(gate: Gate, request: web.Request) -> web.Response:
    """From segments that the page was sent, so that they say exactly what it shows."""
    with http_call(gate, "subtitles", request) as (call, recognizer), recognizer.upload():
        try:
            body = await call.read(request.read())
        except web.HTTPRequestEntityTooLarge:
            raise TooLargeError("The segments are over 32 MiB.") from None
        text = await asyncio.to_thread(_render, body, request.match_info["format"])
        return web.Response(text=text)


def _render(body: bytes, kind: str) -> str:
    try:
        segments = [
            Segment(**each | {"words": [Word(**word) for word in each["words"]]})
            for each in json.loads(body)
        ]
        if any(len(segment.words) > _MOST_WORDS for segment in segments):
            raise ValueError
        return subtitles.WRITERS[kind](segments)
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RecursionError):
        raise InvalidRequestError("The body must be a JSON list of segments with words.") from None
