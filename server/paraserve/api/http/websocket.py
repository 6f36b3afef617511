"""A WebSocket under the gate's rules."""

import asyncio
import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

from aiohttp import WSCloseCode, WSMessage, WSMsgType, web

from paraserve.api.call import Call
from paraserve.api.parsing import load_json
from paraserve.errors import InvalidRequestError, ParaserveError, TooLargeError, quoted
from paraserve.types import MAX_HOTWORDS
from paraserve.v1.convert import MAX_MESSAGE_BYTES

_MAX_VALUES = 3 * MAX_HOTWORDS
_LONGEST_REASON_BYTES = 123
_CLOSE_CODES = {
    "INTERNAL": WSCloseCode.INTERNAL_ERROR,
    "RESOURCE_EXHAUSTED": WSCloseCode.TRY_AGAIN_LATER,
    "UNAVAILABLE": WSCloseCode.SERVICE_RESTART,
}


class Socket:
    def __init__(self, call: Call, protocol: str = "binary", longest_text: int = 2 << 20) -> None:
        self.response = web.WebSocketResponse(
            protocols=[protocol], max_msg_size=MAX_MESSAGE_BYTES, compress=False, timeout=2
        )
        self._call, self._longest_text = call, longest_text
        self._sending = asyncio.Lock()
        self._inbox: asyncio.Queue[WSMessage | None] = asyncio.Queue(1)

    @asynccontextmanager
    async def open(self, request: web.Request) -> AsyncIterator[None]:
        """Only a read answers pings, so one is always under way, even while the model works."""
        try:
            await self.response.prepare(request)
        except web.HTTPBadRequest as error:
            raise InvalidRequestError(
                f"The WebSocket handshake is wrong: {quoted(error.text or '')}"
            ) from None
        reader = asyncio.create_task(self._read_ahead())
        try:
            yield
        finally:
            reader.cancel()

    async def receive(self) -> bytes | dict[str, Any] | None:
        """Audio, a JSON object, or None once the client has closed."""
        if (message := await self._call.lease.read(self._inbox.get())) is None:
            return None
        if message.type is WSMsgType.BINARY:
            self._call.hold_message(2 * len(message.data))  # The next may be waiting too.
            return bytes(message.data)
        if message.type is not WSMsgType.TEXT or len(message.data) > self._longest_text:
            raise TooLargeError(
                f"A message is malformed, or over 64 MiB of audio or "
                f"{self._longest_text >> 20} MiB of text."
            )
        self._call.hold_message(4 * (size := len(message.data)))
        if message.data.lstrip().startswith("{"):
            return dict(
                await self._call.lease.run_by_size(size, load_json, message.data, _MAX_VALUES)
            )
        raise InvalidRequestError("A text message must be a JSON object; send audio as binary.")

    async def send(self, message: Mapping[str, Any]) -> None:
        text = json.dumps(message, ensure_ascii=False).encode(errors="replace")
        async with self._sending:
            await self._call.lease.write(self.response.send_frame(text, WSMsgType.TEXT))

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
