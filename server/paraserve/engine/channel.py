"""Messages between two of the server's processes, over a socket pair that only they hold.

Each write holds all the messages that were waiting. Samples go through `table.py` instead.
"""

import asyncio
import logging
import pickle
import struct
from collections.abc import Callable
from typing import Any, cast

log = logging.getLogger(__name__)

_SIZE = struct.Struct("Q")


class Channel(asyncio.Protocol):
    """Either end, on an event loop, since a thread for each would mostly wait for the GIL."""

    transport: asyncio.Transport | None = None

    def __init__(self, receive: Callable[[list[Any]], None], on_loss: Callable[[], None]) -> None:
        self._receive = receive
        self._on_loss = on_loss
        self._loop = asyncio.get_running_loop()
        self._outgoing: list[Any] = []
        self._incoming = bytearray()

    def send(self, message: Any) -> None:
        """Never waits: what the other end has not read is kept in memory."""
        if not self._outgoing and self.transport:
            self._loop.call_soon(self._flush)
        self._outgoing.append(message)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._flush()

    def data_received(self, data: bytes) -> None:
        """If this fails, the event loop logs the error and closes the connection."""
        incoming = self._incoming
        incoming.extend(data)
        while len(incoming) >= _SIZE.size:
            end = _SIZE.size + _SIZE.unpack_from(incoming)[0]
            if len(incoming) < end:
                return
            messages = pickle.loads(incoming[_SIZE.size : end])
            del incoming[:end]
            self._receive(messages)

    def connection_lost(self, _: Exception | None) -> None:
        self._on_loss()

    def _flush(self) -> None:
        messages, self._outgoing = self._outgoing, []
        if not messages or not self.transport or self.transport.is_closing():
            return
        try:
            data = pickle.dumps(messages, pickle.HIGHEST_PROTOCOL)
            self.transport.write(_SIZE.pack(len(data)) + data)
        except Exception:
            # Someone waits for each of these messages, and would otherwise wait for ever.
            log.exception("Messages between two processes were lost, so their channel is closed.")
            self.transport.abort()
