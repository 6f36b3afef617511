"""A WebSocket under the gate's rules."""

import asyncio
import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

from aiohttp import WSCloseCode, WSMessage, WSMsgType, web

from paraserve.api.gate import Call
from paraserve.errors import InvalidRequestError, ParaserveError, TooLargeError
from paraserve.v1.convert import MAX_MESSAGE_BYTES

_LONGEST_TEXT = 2 << 20
_LONGEST_REASON_BYTES = 123
_CLOSE_CODES = {
    "INTERNAL": WSCloseCode.INTERNAL_ERROR,
    "RESOURCE_EXHAUSTED": WSCloseCode.TRY_AGAIN_LATER,
    "UNAVAILABLE": WSCloseCode.SERVICE_RESTART,
}


class Socket:
    def __init__(self, call: Call) -> None:
        self.response = web.WebSocketResponse(
            protocols=["binary"], max_msg_size=MAX_MESSAGE_BYTES, compress=False, timeout=2
        )
        self._call = call
        self._inbox: asyncio.Queue[WSMessage | None] = asyncio.Queue(1)

    @asynccontextmanager
    async def open(self, request: web.Request) -> AsyncIterator[None]:
        """Only a read answers pings, so one is always under way, even while the model works."""
        try:
            await self.response.prepare(request)
        except web.HTTPBadRequest as error:
            raise InvalidRequestError(f"The WebSocket handshake is wrong: {error.text}") from None
        reader = asyncio.create_task(self._read_ahead())
        try:
            yield
        finally:
            reader.cancel()

    async def receive(self) -> bytes | dict[str, Any] | None:
        """Audio, a JSON object, or None once the client has closed."""
        if (message := await self._call.read(self._inbox.get())) is None:
            return None
        if message.type is WSMsgType.BINARY:
            return bytes(message.data)
        if message.type is not WSMsgType.TEXT or len(message.data) > _LONGEST_TEXT:
            raise TooLargeError("A message is malformed, or over 64 MiB of audio or 2 MiB of text.")
        with suppress(ValueError, RecursionError):
            if isinstance(value := json.loads(message.data), dict):
                return value
        raise InvalidRequestError("A text message must be a JSON object; send audio as binary.")

    async def send(self, message: Mapping[str, Any]) -> None:
        await self._call.write(self.response.send_str(json.dumps(message, ensure_ascii=False)))

    async def fail(self, error: ParaserveError, explanation: Mapping[str, Any]) -> None:
        reason = (
            str(error)
            .encode(errors="replace")[:_LONGEST_REASON_BYTES]
            .decode(errors="ignore")
            .encode()
        )
        with suppress(ConnectionError, TimeoutError):
            async with asyncio.timeout(5):
                await self.response.send_json(explanation)
                code = _CLOSE_CODES.get(error.status, WSCloseCode.POLICY_VIOLATION)
                await self.response.close(code=code, message=reason)

    async def _read_ahead(self) -> None:
        async for message in self.response:
            await self._inbox.put(message)
        await self._inbox.put(None)
