"""Connections between the server's processes, which need no file and admit no one else."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator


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


async def readable(descriptor: int) -> None:
    loop, event = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, event.set)
    try:
        await event.wait()
    finally:
        loop.remove_reader(descriptor)
        # uvloop leaves it non-blocking, and a pipe's reader expects whole messages.
        os.set_blocking(descriptor, True)
