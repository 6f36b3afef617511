"""Messages between a worker and its engine, over a socket pair that only they hold.

Each write holds all the messages that were waiting. Large arrays travel beside the pickle, so
neither end copies samples while it holds the GIL.
"""

import asyncio
import pickle
import socket
import struct
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any, cast

import numpy as np

_HEADER = struct.Struct("QQ")
"""The size of the arrays, and of the pickle after them."""
_LARGE_BYTES = 8192
_SOCKET_BYTES = 4 << 20


class Channel(asyncio.BufferedProtocol):
    """Either end, on an event loop: a thread for each would spend its time waiting for the GIL."""

    def __init__(self, receive: Callable[[list[Any]], None], on_loss: Callable[[], None]) -> None:
        self._receive, self._on_loss = receive, on_loss
        self._loop = asyncio.get_running_loop()
        self._transport: asyncio.Transport | None = None
        self._outgoing: list[Any] = []
        self._header = memoryview(bytearray(_HEADER.size))
        self._part = self._missing = self._header

    def send(self, message: Any) -> None:
        if not self._outgoing and self._transport:
            self._loop.call_soon(self._flush)
        self._outgoing.append(message)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        connection = transport.get_extra_info("socket")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BYTES)
        self._flush()

    def get_buffer(self, _: int) -> memoryview:
        return self._missing

    def buffer_updated(self, size: int) -> None:
        self._missing = self._missing[size:]
        if self._missing:
            return
        array_bytes, pickle_bytes = _HEADER.unpack(self._header)
        if self._part is self._header:
            self._part = self._missing = np.empty(array_bytes + pickle_bytes, np.uint8).data
        else:
            body, self._part, self._missing = self._part, self._header, self._header
            self._receive(_unpack(body, array_bytes))

    def connection_lost(self, _: Exception | None) -> None:
        self._on_loss()

    def _flush(self) -> None:
        messages, self._outgoing = self._outgoing, []
        if messages and self._transport and not self._transport.is_closing():
            self._transport.writelines(_pack(messages))


def _pack(messages: list[Any]) -> list[bytes | memoryview]:
    arrays: list[memoryview] = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if (raw := buffer.raw()).nbytes >= _LARGE_BYTES:
            arrays.append(raw)
        return raw.nbytes < _LARGE_BYTES

    inner = pickle.dumps(messages, pickle.HIGHEST_PROTOCOL, buffer_callback=stays_inside)
    sizes = [each.nbytes for each in arrays]
    outer = pickle.dumps((sizes, inner))
    return [_HEADER.pack(sum(sizes), len(outer)), *arrays, outer]


def _unpack(body: memoryview, array_bytes: int) -> list[Any]:
    sizes, inner = pickle.loads(body[array_bytes:])
    arrays = (body[start:end] for start, end in pairwise(accumulate(sizes, initial=0)))
    return list(pickle.loads(inner, buffers=arrays))
