"""The way in for every call: readiness, keys, the open calls, and draining."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from traceback import clear_frames

from paraserve.api import callers
from paraserve.api.call import Call, ClientGoneError
from paraserve.api.health import Health
from paraserve.api.keys import UNKNOWN_KEY, Keys
from paraserve.errors import ParaserveError, UnauthenticatedError, UnavailableError
from paraserve.metrics import Metrics
from paraserve.recognition.recognizer import Recognizer
from paraserve.recognition.service import Service
from paraserve.settings import ServerOptions

log = logging.getLogger(__name__)

LAST_FINALS_SECONDS = 8
_POLL_SECONDS = 0.05
_STOPPING = "The server is stopping; reconnect. A live stream has had the finals for what was read."


class Gate:
    def __init__(
        self, options: ServerOptions, metrics: Metrics, health: Callable[[], Health]
    ) -> None:
        self.health = health
        """Of the engine, and of the server's other processes."""
        self.service: Service | None = None
        """None until the models are loaded."""
        self.serving = False
        self.closed = False
        """Set once a drain has run out of patience."""
        self.options = options
        self.metrics = metrics
        self.keys = Keys(options.security.api_keys)
        self._calls: set[Call] = set()

    @property
    def ready(self) -> bool:
        return self.serving and self.health() is Health.READY

    @contextmanager
    def open(self, call: Call) -> Iterator[Recognizer]:
        """Checks the key, admits the call and logs it. A failure leaves as a ParaserveError."""
        try:
            call.check_key(self.keys)
            caller = callers.identify(call.key, call.address)
            service = self._ready_service()
            with service.open_call(caller) as recognizer:
                call.begin(service.limiter, recognizer.lease)
                self._calls.add(call)
                yield recognizer
        except BaseException as error:
            # Stack frames hold the audio, in a cycle with the error that only a collection frees.
            clear_frames(error.__traceback__)
            self._record_failure(call, error)
            raise
        else:
            call.record(self.metrics, None)
        finally:
            self._calls.discard(call)

    def replace_keys(self, keys: Sequence[str]) -> None:
        self.keys.replace(keys)
        for call in self._calls:
            if call.key not in self.keys:
                call.lease.revoke(UnauthenticatedError(UNKNOWN_KEY))

    async def drain(self, patience_seconds: float) -> None:
        """Lets calls finish. Streams that go on for longer get their finals, and are ended."""
        self.serving = False
        await self._until_empty(patience_seconds)
        self.closed = True
        if self._calls:
            log.warning("Ending the calls that are still open: %d.", len(self._calls))
        for call in self._calls:
            call.lease.end(UnavailableError(_STOPPING))
        await self._until_empty(LAST_FINALS_SECONDS)

    def _ready_service(self) -> Service:
        if self.closed:
            raise UnavailableError("The server is stopping; retry.")
        if not self.service:
            raise UnavailableError("The server is still loading its models; retry shortly.")
        return self.service

    def _record_failure(self, call: Call, error: BaseException) -> None:
        """Raises another error in its place, if the client cannot be told this one."""
        if isinstance(error, ParaserveError):
            call.record(self.metrics, error)
        elif isinstance(error, ConnectionError):
            gone = ClientGoneError("The connection was lost.")
            call.record(self.metrics, gone)
            raise gone from None
        elif isinstance(error, Exception):
            call.record(self.metrics, ParaserveError(type(error).__name__), error)
            raise ParaserveError(f"The server failed; its log has the cause ({call.id}).") from None
        elif call.answered:
            call.record(self.metrics, None)
        else:
            call.record(
                self.metrics, ClientGoneError("The client hung up, or its deadline passed.")
            )

    async def _until_empty(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if not self._calls or time.monotonic() > deadline:
                return
