"""Messages between a worker and its engine, over a socket in a folder that only they can open."""

import contextlib
import pickle
import queue
import socket
from collections.abc import Iterator
from typing import Any

from paraserve import threads

_BUFFER_BYTES = 1 << 16
_SOCKET_BYTES = 4 << 20


class Channel:
    """`send` never blocks. What piles up meanwhile leaves in one write."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BYTES)
        self._connection = connection
        self._outgoing: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.send = self._outgoing.put
        threads.start("channel", self._write)

    def __iter__(self) -> Iterator[Any]:
        """Ends when the other process does."""
        with (
            contextlib.suppress(EOFError, OSError, pickle.UnpicklingError),
            self._connection.makefile("rb", _BUFFER_BYTES) as file,
        ):
            while True:
                yield from pickle.load(file)
        self._outgoing.put(None)

    def _write(self) -> None:
        with contextlib.suppress(OSError), self._connection:
            while True:
                messages = [self._outgoing.get()]
                messages += [self._outgoing.get() for _ in range(self._outgoing.qsize())]
                if any(message is None for message in messages):
                    return
                self._connection.sendall(pickle.dumps(messages, pickle.HIGHEST_PROTOCOL))
