"""Messages between a worker and its engine, over a socket pair that only they hold.

Each write holds all the messages that were waiting. Samples go through `table.py` instead.
"""

import asyncio
import pickle
import struct
from collections.abc import Callable
from typing import Any, cast

_SIZE = struct.Struct("Q")


class Channel(asyncio.Protocol):
    """Either end, on an event loop: a thread for each would spend its time waiting for the GIL."""

    transport: asyncio.Transport | None = None

    def __init__(self, receive: Callable[[list[Any]], None], on_loss: Callable[[], None]) -> None:
        self._receive, self._on_loss = receive, on_loss
        self._loop = asyncio.get_running_loop()
        self._outgoing: list[Any] = []
        self._incoming = bytearray()

    def send(self, message: Any) -> None:
        if not self._outgoing and self.transport:
            self._loop.call_soon(self._flush)
        self._outgoing.append(message)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._flush()

    def data_received(self, data: bytes) -> None:
        (incoming := self._incoming).extend(data)
        while len(incoming) >= _SIZE.size:
            if len(incoming) < (end := _SIZE.size + _SIZE.unpack_from(incoming)[0]):
                return
            messages = pickle.loads(incoming[_SIZE.size : end])
            del incoming[:end]
            self._receive(messages)

    def connection_lost(self, _: Exception | None) -> None:
        self._on_loss()

    def _flush(self) -> None:
        messages, self._outgoing = self._outgoing, []
        if messages and self.transport and not self.transport.is_closing():
            data = pickle.dumps(messages, pickle.HIGHEST_PROTOCOL)
            self.transport.write(_SIZE.pack(len(data)) + data)
