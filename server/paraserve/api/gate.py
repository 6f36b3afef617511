"""The way in for every call: readiness, keys, the open calls, and draining."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Sequence

from paraserve.api.call import Call
from paraserve.api.health import Health
from paraserve.api.keys import UNKNOWN_KEY, Keys
from paraserve.errors import UnauthenticatedError, UnavailableError
from paraserve.metrics import Metrics
from paraserve.recognition.service import Service
from paraserve.settings import ServerOptions

log = logging.getLogger(__name__)

LAST_FINALS_SECONDS = 8
_POLL_SECONDS = 0.05
# Recordings of one caller that are read at once.
_READS = 2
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
        self.options, self.metrics = options, metrics
        self.keys = Keys(options.security.api_keys)
        self.calls: set[Call] = set()
        self.read_turns: dict[int, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(_READS)
        )

    @property
    def ready(self) -> bool:
        return self.serving and self.health() is Health.READY

    def replace_keys(self, keys: Sequence[str]) -> None:
        self.keys.replace(keys)
        kept = set(self.keys.digests)
        for call in self.calls:
            if call.key_digest not in kept:
                call.end(UnauthenticatedError(UNKNOWN_KEY))

    async def drain(self, patience_seconds: float) -> None:
        """Lets calls finish. Streams that go on for longer get their finals, and are ended."""
        self.serving = False
        await self._until_empty(patience_seconds)
        self.closed = True
        if self.calls:
            log.warning("Ending the calls that are still open: %d.", len(self.calls))
        for call in self.calls:
            call.end(UnavailableError(_STOPPING))
        await self._until_empty(LAST_FINALS_SECONDS)

    async def _until_empty(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if not self.calls or time.monotonic() > deadline:
                return
