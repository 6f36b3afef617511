"""Connections between the server's processes, which need no file and admit no one else."""

import logging
import socket
from collections.abc import AsyncIterator

from paraserve.process import readable

log = logging.getLogger(__name__)


class Rendezvous:
    """Children inherit it. The supervisor holds both ends, so it outlasts any of them."""

    def __init__(self) -> None:
        self._dial, self._answer = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._dial.setblocking(False)

    def connect(self) -> socket.socket:
        """Gives one end of a new connection. The other waits for a reader of `connections`."""
        mine, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._dial, [b"."], [theirs.fileno()])
        return mine

    async def connections(self) -> AsyncIterator[socket.socket]:
        while True:
            await readable(self._answer.fileno())
            _, descriptors, _, _ = socket.recv_fds(self._answer, 1, 1)
            if descriptors:
                yield socket.socket(fileno=descriptors[0])
            else:
                log.error("A worker's connection was dropped: no file descriptor was free for it.")

    def close(self) -> None:
        self._dial.close()
        self._answer.close()
