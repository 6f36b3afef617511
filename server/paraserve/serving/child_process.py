"""One process under the supervisor, and the supervisor's end of the link to it.

The process may hang at any moment, so the supervisor's event loop never waits for it to read.
"""

import asyncio
import ctypes
import multiprocessing
import socket
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from prometheus_client import Metric

from paraserve.engine.channel import Channel
from paraserve.errors import ParaserveError, SetupError
from paraserve.process import readable
from paraserve.serving.roles import Link, Role, play
from paraserve.settings import LogFormat

CONTEXT = multiprocessing.get_context("spawn")  # Neither gRPC nor CUDA survives a fork.
# More requests for metrics than this are not sent, or they would fill a hung process's pipe.
_MAX_UNANSWERED = 8


class ChildProcess:
    def __init__(self, name: str, role: Role, log_format: LogFormat) -> None:
        """Starts the process. This blocks if the pickled `role` overflows a pipe: keep it small."""
        self.metrics: list[Metric] = []
        """Its latest answer to `scrape`."""
        self._name = name
        self._unanswered = 0
        self._beats = CONTEXT.RawValue(ctypes.c_long)
        self._keys = Channel(receive=lambda _: None, on_loss=lambda: None)
        with ExitStack() as its_ends:
            self._status, status = CONTEXT.Pipe(duplex=False)
            its_ends.enter_context(status)
            self._scrapes, scrapes = CONTEXT.Pipe()
            its_ends.enter_context(scrapes)
            self._keys_socket, keys = socket.socketpair()
            its_ends.enter_context(keys)
            arguments = role, log_format, Link(status, keys, scrapes, self._beats)
            self._process = CONTEXT.Process(target=play, name=name, args=arguments, daemon=True)
            self._process.start()
        self.pid = self._process.pid

    @property
    def beats(self) -> int:
        """A count that rises while the process works."""
        return self._beats.value

    async def ready(self) -> str:
        """Gives what the process reported, or raises the error that stopped it."""
        loop = asyncio.get_running_loop()
        await loop.create_unix_connection(lambda: self._keys, sock=self._keys_socket)
        await readable(self._status.fileno())
        try:
            outcome: str | ParaserveError = self._status.recv()
        except EOFError:
            raise SetupError(f"{self._name} died while starting.") from None
        if isinstance(outcome, ParaserveError):
            raise outcome
        return outcome

    def send_keys(self, keys: Sequence[str]) -> None:
        self._keys.send(keys)

    def scrape(self, patience_seconds: float) -> None:
        """Updates `metrics`, if the process answers in time. It blocks, so use a thread."""
        with suppress(EOFError, OSError):  # The process has ended.
            if self._unanswered < _MAX_UNANSWERED:
                self._scrapes.send(None)
                self._unanswered += 1
            while self._unanswered and self._scrapes.poll(patience_seconds):
                self.metrics = self._scrapes.recv()
                self._unanswered -= 1

    def kill(self) -> None:
        self._process.kill()

    async def ended(self) -> int | None:
        """Gives the exit status."""
        await readable(self._process.sentinel)
        self._process.join()
        return self._process.exitcode

    async def stop(self, patience_seconds: float) -> None:
        """Asks the process to end, and kills it if that takes too long."""
        self._process.terminate()
        with suppress(TimeoutError):
            await asyncio.wait_for(self.ended(), patience_seconds)
        self.kill()
        await self.ended()
