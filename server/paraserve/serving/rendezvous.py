"""Connections between the server's processes, which need no file and admit no one else."""

import socket
from collections.abc import AsyncIterator

from paraserve.process import readable


class Rendezvous:
    """Children inherit it. The supervisor holds both ends, so it outlasts any of them."""

    def __init__(self) -> None:
        self._dial, self._answer = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._dial.setblocking(False)

    def connect(self) -> socket.socket:
        """The other end waits until a process takes it."""
        mine, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._dial, [b"."], [theirs.fileno()])
        return mine

    async def connections(self) -> AsyncIterator[socket.socket]:
        while True:
            await readable(self._answer.fileno())
            for descriptor in socket.recv_fds(self._answer, 1, 1)[1]:
                yield socket.socket(fileno=descriptor)

    def close(self) -> None:
        self._dial.close()
        self._answer.close()
