"""Messages between a worker and its engine, over a socket in a folder that only they can open.

A frame holds all the messages that were waiting. Large arrays travel beside the pickle, so neither
end copies samples while it holds the GIL.
"""

import asyncio
import contextlib
import pickle
import queue
import socket
import struct
from collections.abc import Callable, Iterator
from itertools import accumulate, pairwise
from typing import Any, cast

import numpy as np

from paraserve import threads

_HEADER = struct.Struct("QQ")
"""The size of the arrays, and of the pickle after them."""
_LARGE_BYTES = 8192
_BUFFER_BYTES = 1 << 12
_SOCKET_BYTES = 4 << 20


class ThreadChannel:
    """The engine's end. `send` never blocks."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BYTES)
        self._connection = connection
        self._outgoing: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.send = self._outgoing.put
        threads.start("channel", self._write)

    def __iter__(self) -> Iterator[Any]:
        """Ends when the other process does."""
        with contextlib.suppress(OSError), self._connection.makefile("rb", _BUFFER_BYTES) as file:
            while len(header := file.read(_HEADER.size)) == _HEADER.size:
                array_bytes, pickle_bytes = _HEADER.unpack(header)
                body = np.empty(array_bytes + pickle_bytes, np.uint8).data
                if file.readinto(body) != len(body):
                    break
                yield from _unpack(body, array_bytes)
        self._outgoing.put(None)

    def _write(self) -> None:
        with contextlib.suppress(OSError), self._connection:
            while True:
                messages = [self._outgoing.get()]
                messages += [self._outgoing.get() for _ in range(self._outgoing.qsize())]
                if any(message is None for message in messages):
                    return
                self._connection.sendall(b"".join(_pack(messages)))


class LoopChannel(asyncio.Protocol):
    """A worker's end, on its event loop: threads there would cost more than the messages do."""

    def __init__(self, receive: Callable[[Any], None], on_loss: Callable[[], None]) -> None:
        self._receive, self._on_loss = receive, on_loss
        self._loop = asyncio.get_running_loop()
        self._outgoing: list[Any] = []
        self._incoming = bytearray()

    def send(self, message: Any) -> None:
        if not self._outgoing:
            self._loop.call_soon(self._flush)
        self._outgoing.append(message)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        connection = transport.get_extra_info("socket")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BYTES)

    def data_received(self, data: bytes) -> None:
        self._incoming += data
        while len(self._incoming) >= _HEADER.size:
            array_bytes, pickle_bytes = _HEADER.unpack_from(self._incoming)
            if len(self._incoming) < (end := _HEADER.size + array_bytes + pickle_bytes):
                return
            body = memoryview(self._incoming[_HEADER.size : end])
            del self._incoming[:end]
            for message in _unpack(body, array_bytes):
                self._receive(message)

    def connection_lost(self, _: Exception | None) -> None:
        self._on_loss()

    def _flush(self) -> None:
        messages, self._outgoing = self._outgoing, []
        if not self._transport.is_closing():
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
