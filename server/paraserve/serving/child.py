"""One role under the supervisor, through however many processes it takes."""

import asyncio
import ctypes
import itertools
import logging
import multiprocessing
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from prometheus_client import Metric

from paraserve.api.health import Health
from paraserve.errors import ParaserveError, SetupError
from paraserve.process import readable
from paraserve.serving.roles import Link, Role, WorkerRole, play
from paraserve.serving.totals import add_up, lasting
from paraserve.settings import LogFormat

log = logging.getLogger(__name__)

CONTEXT = multiprocessing.get_context("spawn")  # Neither gRPC nor CUDA survives a fork.
_SCRAPE_SECONDS = 2
_RESTART_SECONDS, _LONGEST_RESTART_SECONDS = 0.5, 30
_HUNG_SECONDS, _LONGEST_START_SECONDS = 30, 1800
# A child is failing once it has ended this often, each time soon after it began.
_FAILURES, _SETTLED_SECONDS = 3, 60
_scrape_numbers = itertools.count()


class Child:
    def __init__(self, name: str, role: Role, log_format: LogFormat) -> None:
        self._name, self._role, self._log_format = name, role, log_format
        self._ready = False
        self._failures = self._last_beat = 0
        self._silent_seconds = self._ready_seconds = 0.0
        self._beats = CONTEXT.RawValue(ctypes.c_long)
        self._lock = threading.Lock()
        self._last: list[Metric] = []
        self._past: list[Metric] = []
        self._spawn()

    def check(self, seconds: float) -> Health:
        """Counts the supervisor's own ticks, so that a pause of the whole server is no hang."""
        beat, self._last_beat = self._beats.value != self._last_beat, self._beats.value
        self._silent_seconds = 0 if beat else self._silent_seconds + seconds
        self._ready_seconds += seconds * self._ready
        if self._ready_seconds > _SETTLED_SECONDS:
            self._failures = 0
        if self._ready:
            if self._silent_seconds - seconds < _HUNG_SECONDS <= self._silent_seconds:
                log.error("%s has been hung for %d s.", self._name, _HUNG_SECONDS)
                self._process.kill()
            return Health.after_stall(self._silent_seconds)
        if self._failures >= _FAILURES or self._silent_seconds > _LONGEST_START_SECONDS:
            return Health.UNHEALTHY
        # The other workers carry on while one is replaced.
        replaced = isinstance(self._role, WorkerRole) and self._failures == 1
        return Health.READY if replaced else Health.UNREADY

    async def started(self) -> str:
        await readable(self._status.fileno())
        try:
            outcome: str | ParaserveError = self._status.recv()
        except (EOFError, ConnectionError):
            outcome = SetupError(f"{self._name} died while starting.")
        if isinstance(outcome, ParaserveError):
            raise outcome
        self._ready, self._silent_seconds = True, 0
        return outcome

    async def keep_alive(self) -> None:
        while True:
            await readable(self._process.sentinel)
            self._ready, self._ready_seconds, self._failures = False, 0, self._failures + 1
            self._process.join()
            if isinstance(self._role, WorkerRole):
                self._role.counters.clear()
            pause = min(
                _RESTART_SECONDS * 2 ** min(self._failures - 1, 9), _LONGEST_RESTART_SECONDS
            )
            status = self._process.exitcode
            log.error("%s ended with status %s; replacing it in %g s.", self._name, status, pause)
            await asyncio.sleep(pause)
            with self._lock:
                self._past, self._last = add_up([self._past, lasting(self._last)]), []
                self._spawn()
            try:
                await self.started()
            except ParaserveError as error:
                log.error("%s", error)

    def replace_keys(self, keys: Sequence[str]) -> None:
        if isinstance(role := self._role, WorkerRole):
            security = replace(role.options.security, api_keys=keys)
            self._role = replace(role, options=replace(role.options, security=security))
            with suppress(OSError):  # Its replacement will have them.
                self._status.send(keys)

    async def stop(self, patience_seconds: float) -> None:
        self._process.terminate()
        with suppress(TimeoutError):
            await asyncio.wait_for(readable(self._process.sentinel), patience_seconds)
        self._process.kill()
        self._process.join()

    def scrape(self) -> list[Metric]:
        """A process that does not answer in time is represented by its last answer."""
        with self._lock:
            with suppress(EOFError, OSError):
                self._scrapes.send(asked := next(_scrape_numbers))
                answers = self._ready and self._silent_seconds < _SCRAPE_SECONDS
                while self._scrapes.poll(_SCRAPE_SECONDS if answers else 0):
                    answered, self._last = self._scrapes.recv()
                    if answered == asked:
                        break
            return [*self._past, *self._last]

    def _spawn(self) -> None:
        self._status, status = CONTEXT.Pipe()
        self._scrapes, scrapes = CONTEXT.Pipe()
        with status, scrapes:
            arguments = self._role, self._log_format, Link(status, scrapes, self._beats)
            self._process = CONTEXT.Process(target=play, args=arguments, daemon=True)
            self._process.start()
