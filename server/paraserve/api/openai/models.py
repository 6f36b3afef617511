"""OpenAI's API for looking up models."""

from aiohttp import web

from paraserve.api.gate import Gate
from paraserve.api.http.calls import http_call
from paraserve.errors import UnknownModelError, quoted


async def list_models(gate: Gate, request: web.Request) -> web.Response:
    with http_call(gate, "openai.models", request) as (_, recognizer):
        entries = [_entry(model.name) for model in await recognizer.models()]
        return web.json_response({"object": "list", "data": entries})


async def retrieve_model(gate: Gate, request: web.Request) -> web.Response:
    with http_call(gate, "openai.models", request) as (_, recognizer):
        name = request.match_info["name"]
        names = [model.name for model in await recognizer.models()]
        if name not in names:
            raise UnknownModelError(
                f"There is no model {quoted(name)}. This server has: {', '.join(names)}."
            )
        return web.json_response(_entry(name))


def _entry(name: str) -> dict[str, object]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "paraserve"}
