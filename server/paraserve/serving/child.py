"""One worker or engine under the supervisor: its health, and the replacement of its process."""

import asyncio
import logging
import threading
from collections.abc import Sequence

from prometheus_client import Metric

from paraserve.api.health import Health
from paraserve.errors import ParaserveError
from paraserve.serving.child_process import ChildProcess
from paraserve.serving.roles import Role, WorkerRole
from paraserve.serving.totals import add_up, lasting
from paraserve.settings import LogFormat

log = logging.getLogger(__name__)

_SCRAPE_SECONDS = 2
_FIRST_PAUSE_SECONDS = 0.5
_MAX_PAUSE_SECONDS = 30
_HUNG_SECONDS = 30
_MAX_START_SECONDS = 1800
# This many failures make a child unhealthy. They are forgotten once a process has settled.
_MAX_FAILURES = 3
_SETTLED_SECONDS = 60


class Child:
    def __init__(self, name: str, role: Role, log_format: LogFormat) -> None:
        self.name = name
        self._role = role
        self._log_format = log_format
        self._keys: Sequence[str] | None = None
        self._ready = False
        self._failures = 0
        self._last_beat = 0
        self._silent_seconds = 0.0
        self._ready_seconds = 0.0
        self._past_metrics: list[Metric] = []
        """The counts of the processes that have ended."""
        self._metrics_lock = threading.Lock()
        self._process = ChildProcess(name, role, log_format)

    async def started(self) -> str:
        """Waits until the process is ready. A worker gives a description of its limits."""
        limits = await self._process.ready()
        self._ready = True
        self._silent_seconds = 0
        self._ready_seconds = 0
        return limits

    def check(self, seconds: float) -> Health:
        """Called every `seconds`. It reads no clock, so a pause of the whole server is no hang."""
        was_hung = self._silent_seconds >= _HUNG_SECONDS
        beat = self._process.beats
        self._silent_seconds = self._silent_seconds + seconds if beat == self._last_beat else 0
        self._last_beat = beat
        if not self._ready:
            return self._health_while_starting()
        self._ready_seconds += seconds
        if self._ready_seconds > _SETTLED_SECONDS:
            self._failures = 0
        if self._silent_seconds >= _HUNG_SECONDS and not was_hung:
            log.error("%s has been hung for %d s.", self.name, _HUNG_SECONDS)
            self._process.kill()
        return Health.after_stall(self._silent_seconds)

    async def keep_alive(self) -> None:
        while True:
            status = await self._process.ended()
            self._ready = False
            log.error("%s ended with status %s.", self.name, status)
            while not self._ready:
                await self._try_to_replace()

    def replace_keys(self, keys: Sequence[str]) -> None:
        """For a worker. It opens its ports only once it has been given keys, even if none."""
        self._keys = keys
        self._process.send_keys(keys)

    async def stop(self, patience_seconds: float) -> None:
        await self._process.stop(patience_seconds)

    def scrape(self) -> list[Metric]:
        """A process that does not answer in time is represented by its last answer."""
        is_responsive = self._ready and self._silent_seconds < _SCRAPE_SECONDS
        with self._metrics_lock:
            self._process.scrape(_SCRAPE_SECONDS if is_responsive else 0)
            return [*self._past_metrics, *self._process.metrics]

    def _health_while_starting(self) -> Health:
        if self._failures >= _MAX_FAILURES or self._silent_seconds > _MAX_START_SECONDS:
            return Health.UNHEALTHY
        if isinstance(self._role, WorkerRole) and self._failures == 1:
            return Health.READY  # The other workers carry on while one is replaced.
        return Health.UNREADY

    async def _try_to_replace(self) -> None:
        """The old process has ended. If the new one fails to start, it has ended too."""
        if isinstance(self._role, WorkerRole):
            self._role.counters.clear()
        # The inner bound keeps the number within a float, however long the failures go on.
        pause = min(_FIRST_PAUSE_SECONDS * 2 ** min(self._failures, 9), _MAX_PAUSE_SECONDS)
        self._failures += 1
        log.info("%s will be replaced in %g s.", self.name, pause)
        await asyncio.sleep(pause)
        try:
            self._spawn()
            await self.started()
        except (ParaserveError, OSError) as error:
            log.error("%s could not be replaced: %s", self.name, error)
            await self._process.stop(0)

    def _spawn(self) -> None:
        replacement = ChildProcess(self.name, self._role, self._log_format)
        if self._keys is not None:
            replacement.send_keys(self._keys)
        # A scrape holds the lock only briefly now, since the old process has closed its pipe.
        with self._metrics_lock:
            self._past_metrics = add_up([self._past_metrics, lasting(self._process.metrics)])
            self._process = replacement
