"""One call, by any API: its key, what it holds, its waits for the client, and its log line."""

import asyncio
import logging
import os
import re
import time
import zlib
from collections.abc import Awaitable, Callable, Mapping
from traceback import clear_frames
from types import TracebackType
from typing import TYPE_CHECKING, Any, TypeVar

from paraserve.errors import ParaserveError, UnavailableError
from paraserve.recognition.account import Holding
from paraserve.recognition.budgets import CALLERS
from paraserve.recognition.recognizer import Recognizer
from paraserve.types import Transcript

if TYPE_CHECKING:
    from paraserve.api.gate import Gate

log = logging.getLogger(__name__)

T = TypeVar("T")

REQUEST_ID = "x-request-id"
_ID = re.compile(r"[\w.:-]{1,64}", re.ASCII)
# Messages that are smaller are not worth counting, since the number of calls bounds them.
_COUNTED_BYTES = 1 << 16
# What a transcript takes to convert, as that many bytes of input.
_BYTES_PER_SECOND = 250


class ClientGoneError(ParaserveError):
    status = "CANCELLED"


class Call:
    """Entering checks the key and admits the call. Any failure leaves as a ParaserveError."""

    def __init__(self, gate: "Gate", method: str, headers: Mapping[str, Any], peer: str) -> None:
        """`method` becomes a metric label. `headers` must answer to names in lower case."""
        given = _ID.fullmatch(headers.get(REQUEST_ID, ""))
        self.id = given[0] if given else os.urandom(8).hex()
        self.answered = False
        """Set once every result has been sent, so that hanging up counts as success."""
        self.notes: dict[str, Any] = {}
        """Further fields for the call's line in the log."""
        self.options = gate.options
        self.key_digest = b""
        self._authorization = headers.get("authorization", "")
        self.reading, self.writing = Wait(), Wait()
        self._gate, self._method, self._peer = gate, method, peer
        self._started = self._audio_at = time.monotonic()
        self._is_recording = False
        self._ending: ParaserveError | None = None

    def __enter__(self) -> Recognizer:
        gate = self._gate
        try:
            self.key = key = self._check_key(self._authorization)
            self.key_digest = b"" if key is None else gate.keys.digests[key]
            if gate.closed:
                raise UnavailableError("The server is stopping; retry.")
            if not (service := gate.service):
                raise UnavailableError("The server is still loading its models; retry shortly.")
            caller = zlib.crc32(self._peer.encode()) if key is None else key
            recognizer = service.recognizer(caller % CALLERS)
            self.account = recognizer.account
            self._place = Holding(self.account, service.admission.calls)
            self._message = Holding(self.account, service.admission.messages)
            self._place.resize(1)
        except ParaserveError as error:
            self._record(error)
            raise
        gate.calls.add(self)
        return recognizer

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._gate.calls.discard(self)
        self._place.close()
        self._message.close()
        self._note_usage()
        # Stack frames hold the audio, in a cycle with the error that only a collection would free.
        clear_frames(traceback)
        if error is None or isinstance(error, ParaserveError):
            self._record(error)
        elif isinstance(error, ConnectionError):
            self._record(gone := ClientGoneError("The connection was lost."))
            raise gone from None
        elif isinstance(error, Exception):
            self._record(ParaserveError(type(error).__name__), error)
            raise ParaserveError(f"The server failed; its log has the cause ({self.id}).") from None
        elif self.answered:
            self._record(None)
        else:
            self._record(ClientGoneError("The client hung up, or its deadline passed."))

    async def read(self, message: Awaitable[T]) -> T:
        """Waits for the client, unless the call is ended first."""
        if self._ending:
            asyncio.ensure_future(message).cancel()
            raise self._ending
        if self.account.sent_audio:
            self.account.sent_audio, self._audio_at = False, time.monotonic()
        try:
            return await self.reading.wait(message)
        finally:
            self.account.set_idle(False)

    async def write(self, sending: Awaitable[T]) -> T:
        return await self.writing.wait(sending)

    def hold(self, size: int, *, may_refuse: bool = True) -> None:
        """Counts the memory of the message in hand, in place of the one before."""
        self._message.resize(size if size >= _COUNTED_BYTES else 0, may_refuse=may_refuse)

    def note(self, transcript: Transcript | None) -> None:
        """For the log and the metrics."""
        self._is_recording = True
        if transcript and transcript.warnings:
            self.notes["warnings"] = sorted({each.kind for each in transcript.warnings})

    async def render(self, transcript: Transcript, write: Callable[[Transcript], T]) -> T:
        """Notes a recording's result, and puts it in an API's form."""
        self.note(transcript)
        size = transcript.audio_seconds * max(1, len(transcript.channel_texts)) * _BYTES_PER_SECOND
        return await self.account.by_size(round(size), write, transcript)

    def idle_seconds(self, now: float) -> float:
        """For how long the call has waited for audio, or for its client to read."""
        reading = now - self._audio_at if self.reading.task else 0
        return max(reading, self.writing.seconds(now))

    def end(self, error: ParaserveError) -> None:
        """Nothing more is read. What has been read still gets its results."""
        self._ending = self._ending or error
        self.reading.interrupt(self._ending)

    def _check_key(self, authorization: str) -> int | None:
        return self._gate.keys.check(authorization)

    def _note_usage(self) -> None:
        if self.account.model:
            names = "audio_seconds", "queue_seconds", "model_seconds"
            self.notes["model"] = self.account.model
            self.notes |= {name: round(getattr(self.account, name), 4) for name in names}

    def _record(self, error: ParaserveError | None, cause: Exception | None = None) -> None:
        metrics, seconds = self._gate.metrics, time.monotonic() - self._started
        status = error.status if error else "OK"
        metrics.requests.labels(self._method, status).inc()
        if self._is_recording:
            metrics.request_seconds.labels(self._method).observe(seconds)
        fields = {"request_id": self.id, "method": self._method, "status": status}
        reason = {"reason": error.reason} if error else {}
        extra = {"fields": fields | {"seconds": round(seconds, 4)} | self.notes | reason}
        log.log(logging.ERROR if cause else logging.INFO, "Call", extra=extra, exc_info=cause)


class Wait:
    """A task that may be waiting for the client."""

    def __init__(self) -> None:
        self.task: asyncio.Task[Any] | None = None
        self._since = 0.0
        self._error: ParaserveError | None = None

    def seconds(self, now: float) -> float:
        return now - self._since if self.task else 0

    async def wait(self, work: Awaitable[T]) -> T:
        task = self.task = asyncio.current_task()
        self._since = time.monotonic()
        try:
            return await work
        except asyncio.CancelledError:
            if self._error and task and not task.uncancel():
                raise self._error from None
            raise
        finally:
            self.task = self._error = None

    def interrupt(self, error: ParaserveError) -> None:
        if self.task and not self._error:
            self._error = error
            self.task.cancel()
