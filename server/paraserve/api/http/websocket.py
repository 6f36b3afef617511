"""A WebSocket under the gate's rules."""

import asyncio
import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

from aiohttp import WSCloseCode, WSMessage, WSMsgType, web

from paraserve.api.call import Call
from paraserve.api.parsing import load_json
from paraserve.errors import (
    InvalidRequestError,
    OverloadedError,
    ParaserveError,
    TooLargeError,
    quoted,
)
from paraserve.process import to_its_end
from paraserve.tasks import task_group
from paraserve.types import MAX_HOTWORDS
from paraserve.v1.convert import MAX_MESSAGE_BYTES

_MAX_VALUES = 3 * MAX_HOTWORDS
_LONGEST_REASON_BYTES = 123
# How long a client has to read why it was ended. Whatever it sends meanwhile is lost.
_LINGER_SECONDS = 2
# A client that is behind with its reading must first get through all that was sent before.
_BACKLOG_LINGER_SECONDS = 600
_CLOSE_CODES = {
    "INTERNAL": WSCloseCode.INTERNAL_ERROR,
    "RESOURCE_EXHAUSTED": WSCloseCode.TRY_AGAIN_LATER,
    "UNAVAILABLE": WSCloseCode.SERVICE_RESTART,
}


class Socket:
    def __init__(self, call: Call, protocol: str = "binary", longest_text: int = 2 << 20) -> None:
        self.response = web.WebSocketResponse(
            protocols=[protocol],
            max_msg_size=MAX_MESSAGE_BYTES,
            compress=False,
            timeout=2 * _BACKLOG_LINGER_SECONDS,  # `fail` has the limit that counts.
        )
        self._call = call
        self._longest_text = longest_text
        self._transport: asyncio.Transport | None = None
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
        self._transport = request.transport
        async with task_group() as group:
            reader = group.create_task(self._read_ahead())
            yield
            reader.cancel()

    async def receive(self) -> bytes | dict[str, Any] | None:
        """Audio, a JSON object, or None once the client has closed."""
        message = await self._call.lease.read(self._inbox.get())
        if message is None:
            return None
        if message.type is WSMsgType.BINARY:
            self._call.hold_message(2 * len(message.data))  # The next may be waiting too.
            return bytes(message.data)
        if message.type is not WSMsgType.TEXT or len(message.data) > self._longest_text:
            raise TooLargeError(
                f"A message is malformed, or over 64 MiB of audio or "
                f"{self._longest_text >> 20} MiB of text."
            )
        size = len(message.data)
        self._call.hold_message(4 * size)  # A character may take four bytes.
        if not message.data.lstrip().startswith("{"):
            raise InvalidRequestError("A text message must be a JSON object; send audio as binary.")
        return dict(await self._call.lease.run_by_size(size, load_json, message.data, _MAX_VALUES))

    async def send(self, message: Mapping[str, Any]) -> None:
        text = json.dumps(message, ensure_ascii=False).encode(errors="replace")
        async with self._sending:
            await self._call.lease.write(self.response.send_frame(text, WSMsgType.TEXT))

    async def fail(self, error: ParaserveError, explanation: Mapping[str, Any]) -> None:
        """Once the call has ended: sends the explanation, and closes with a code for the error."""
        has_backlog = self._transport and self._transport.get_write_buffer_size() > 0
        is_full = isinstance(error, OverloadedError)  # The server needs the backlog's memory back.
        seconds = _BACKLOG_LINGER_SECONDS if has_backlog and not is_full else _LINGER_SECONDS
        # If it were cancelled, aiohttp would keep the connection until all was sent.
        closing = to_its_end(self._close(error, explanation))
        try:
            with suppress(ConnectionError, ParaserveError), self._call.linger(seconds) as lease:
                await lease.read(closing)
        finally:
            if closing.cancelled() and self._transport:
                self._transport.abort()

    async def _close(self, error: ParaserveError, explanation: Mapping[str, Any]) -> None:
        """Ends when the client has closed too. Closing sooner could lose what it has not read."""
        code = _CLOSE_CODES.get(error.status, WSCloseCode.POLICY_VIOLATION)
        cut = str(error).encode(errors="replace")[:_LONGEST_REASON_BYTES]
        reason = cut.decode(errors="ignore").encode()  # The cut may have split a character.
        await self.response.send_json(explanation)
        # After a write that was interrupted, aiohttp's drain raises CancelledError.
        await self.response.close(code=code, message=reason, drain=False)

    async def _read_ahead(self) -> None:
        with suppress(ConnectionError):  # From answering a ping, once the client has gone.
            async for message in self.response:
                await self._inbox.put(message)
        await self._inbox.put(None)
