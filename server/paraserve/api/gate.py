"""What every call goes through, by any API: keys, logs, metrics, idling, draining."""

import asyncio
import logging
import os
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from traceback import clear_frames
from types import TracebackType
from typing import Any, TypeVar

from paraserve.api.keys import Keys
from paraserve.errors import IdleError, OverloadedError, ParaserveError, UnavailableError
from paraserve.metrics import Metrics
from paraserve.recognition.recognizer import Recognizer
from paraserve.settings import MOST_STREAMS, ServerOptions
from paraserve.types import Transcript

log = logging.getLogger(__name__)

T = TypeVar("T")

REQUEST_ID = "x-request-id"
LAST_FINALS_SECONDS = 8
_ID = re.compile(r"[\w.:-]{1,64}", re.ASCII)
_POLL_SECONDS = 0.05
_STOPPING = "The server is stopping; reconnect. A live stream has had the finals for what was read."


class ClientGoneError(ParaserveError):
    status = "CANCELLED"


class Gate:
    def __init__(
        self,
        options: ServerOptions,
        metrics: Metrics,
        others_ready: Callable[[], bool] = lambda: True,
    ) -> None:
        self.others_ready = others_ready
        """Whether the rest of the server's processes have started."""
        self.recognizer: Recognizer | None = None
        """None until the models are loaded."""
        self.ready = False
        self.closed = False
        self.options, self.metrics = options, metrics
        self.keys = Keys(options.security.api_keys)
        self.calls: set[Call] = set()

    def call(self, method: str, headers: Mapping[str, Any]) -> "Call":
        """`method` becomes a metric label. `headers` must answer to names in lower case."""
        return Call(self, method, headers)

    async def end_idle_calls(self) -> None:
        """One sweep costs less than a timer for every packet."""
        limit = self.options.limits.idle_seconds
        while True:
            await asyncio.sleep(min(1, limit / 4))
            since = time.monotonic() - limit
            for call in self.calls:
                call.end_if_idle(since)

    async def drain(self, patience_seconds: float) -> None:
        """Lets calls finish. Streams that go on for longer get their finals, and are ended."""
        self.ready = False
        await self._until_empty(patience_seconds)
        self.closed = True
        for call in self.calls:
            call.stop_reading()
        await self._until_empty(LAST_FINALS_SECONDS)

    async def _until_empty(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if not self.calls or time.monotonic() > deadline:
                return


class Call:
    """Entering checks the key and gives the recognizer. Any failure leaves as a ParaserveError."""

    def __init__(self, gate: Gate, method: str, headers: Mapping[str, Any]) -> None:
        given = _ID.fullmatch(headers.get(REQUEST_ID, ""))
        self.id = given[0] if given else os.urandom(8).hex()
        self.answered = False
        """Set once every result has been sent, so that hanging up counts as success."""
        self.notes: dict[str, object] = {}
        """Further fields for the call's line in the log."""
        self.options = gate.options
        self._gate, self._method = gate, method
        self._authorization = headers.get("authorization", "")
        self._started = self._active_at = time.monotonic()
        self._reading, self._writing = _Wait(), _Wait()

    def __enter__(self) -> Recognizer:
        gate, limits = self._gate, self.options.limits
        try:
            gate.keys.check(self._authorization)
            if gate.closed:
                raise UnavailableError("The server is stopping; retry.")
            if not gate.recognizer:
                raise UnavailableError("The server is still loading its models; retry shortly.")
            # This also bounds the calls that have not yet said what they want.
            if len(gate.calls) > limits.requests + (limits.streams or MOST_STREAMS):
                raise OverloadedError("The server has too many open calls; retry later.")
        except ParaserveError as error:
            self._record(error.status)
            raise
        gate.calls.add(self)
        return gate.recognizer

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._gate.calls.discard(self)
        # Stack frames hold the audio, in a cycle with the error that only a collection would free.
        clear_frames(traceback)
        if error is None or isinstance(error, ParaserveError):
            self._record(error.status if error else "OK")
        elif isinstance(error, ConnectionError):
            self._record("CANCELLED")
            raise ClientGoneError("The connection was lost.") from None
        elif isinstance(error, Exception):
            self._record("INTERNAL", error)
            raise ParaserveError(f"The server failed; its log has the cause ({self.id}).") from None
        else:
            self._record("OK" if self.answered else "CANCELLED")

    def read(self, message: Awaitable[T]) -> Awaitable[T]:
        """Waits for the client, unless it idles for too long or the server stops."""
        if self._gate.closed:
            asyncio.ensure_future(message).cancel()
            raise UnavailableError(_STOPPING)
        return self._wait(self._reading, message)

    def write(self, sending: Awaitable[T]) -> Awaitable[T]:
        return self._wait(self._writing, sending)

    def note(self, transcript: Transcript) -> Transcript:
        self.notes |= {"model": transcript.model, "audio_seconds": transcript.audio_seconds}
        if transcript.warnings:
            self.notes["warnings"] = sorted({each.kind for each in transcript.warnings})
        return transcript

    def stop_reading(self) -> None:
        self._reading.interrupt(UnavailableError(_STOPPING))

    def end_if_idle(self, since: float) -> None:
        if self._active_at < since:
            seconds = self.options.limits.idle_seconds
            error = IdleError(
                f"The client has sent or read nothing for {seconds:g} s. Keep sending audio, even"
                " silence, or raise --max-idle-seconds."
            )
            self._reading.interrupt(error)
            self._writing.interrupt(error)

    async def _wait(self, wait: "_Wait", work: Awaitable[T]) -> T:
        task = wait.task = asyncio.current_task()
        self._active_at = time.monotonic()
        try:
            return await work
        except asyncio.CancelledError:
            if wait.error and task and not task.uncancel():
                raise wait.error from None
            raise
        finally:
            wait.task = wait.error = None

    def _record(self, status: str, error: Exception | None = None) -> None:
        metrics, seconds = self._gate.metrics, time.monotonic() - self._started
        metrics.requests.labels(self._method, status).inc()
        if "audio_seconds" in self.notes:
            metrics.request_seconds.labels(self._method).observe(seconds)
        fields = {"request_id": self.id, "method": self._method, "status": status}
        extra = {"fields": fields | {"seconds": round(seconds, 4)} | self.notes}
        log.log(logging.ERROR if error else logging.INFO, "Call", extra=extra, exc_info=error)


class _Wait:
    """A task that is waiting for the client."""

    def __init__(self) -> None:
        self.task: asyncio.Task[Any] | None = None
        self.error: ParaserveError | None = None

    def interrupt(self, error: ParaserveError) -> None:
        if self.task and not self.error:
            self.error = error
            self.task.cancel()
