"""One call, by any API: who made it, and its line in the log."""

import logging
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from paraserve.api.keys import Keys
from paraserve.errors import ParaserveError
from paraserve.limits.lease import Lease, Usage
from paraserve.limits.limiter import Limiter
from paraserve.metrics import Metrics
from paraserve.settings import ServerOptions
from paraserve.types import Transcript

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
    """`Gate.open` admits it."""

    lease: Lease
    """Once it is admitted."""

    def __init__(
        self, method: str, headers: Mapping[str, Any], address: str, options: ServerOptions
    ) -> None:
        """`method` becomes a metric label. `headers` must answer to names in lower case."""
        given = _ID.fullmatch(headers.get(REQUEST_ID, ""))
        self.id = given[0] if given else os.urandom(8).hex()
        self.address = address
        self.options = options
        self.key: bytes | None = None
        """The digest of its key, if the server has keys."""
        self.answered = False
        """Set once every result has been sent, so that hanging up counts as success."""
        self.notes: dict[str, Any] = {}
        """Further fields for the call's line in the log."""
        self._authorization: str = headers.get("authorization", "")
        self._method = method
        self._started = time.monotonic()
        self._usage = Usage()
        self._is_recording = False

    def check_key(self, keys: Keys) -> None:
        self.key = keys.check(self._authorization)

    def begin(self, limiter: Limiter, lease: Lease) -> None:
        self.lease = lease
        self._limiter = limiter
        self._usage = lease.usage
        self._message = lease.hold_message()

    @contextmanager
    def linger(self, seconds: float) -> Iterator[Lease]:
        """Once the call has ended, a new lease under which to wait that long for its client.

        The connection can then give way like any idle call, and so cannot be used to fill memory.
        """
        with self._limiter.open(self.lease.caller) as lease:
            lease.hold(lease.budgets.calls).force(1)
            lease.max_idle_seconds = seconds
            yield lease

    def hold_message(self, size: int) -> None:
        """Counts the memory of the message in hand, in place of the one before."""
        self._message.resize(size if size >= _COUNTED_BYTES else 0)

    def hold_answer(self, size: int) -> None:
        """As `hold_message`, but the work has been done, so it is never refused."""
        self._message.force(size if size >= _COUNTED_BYTES else 0)

    def note(self, transcript: Transcript | None) -> None:
        """For the log and the metrics."""
        self._is_recording = True
        if transcript and transcript.warnings:
            self.notes["warnings"] = sorted({each.kind for each in transcript.warnings})

    async def render(self, transcript: Transcript, write: Callable[[Transcript], T]) -> T:
        """Notes a recording's result, and puts it in an API's form."""
        self.note(transcript)
        size = transcript.audio_seconds * max(1, len(transcript.channel_texts)) * _BYTES_PER_SECOND
        return await self.lease.run_by_size(round(size), write, transcript)

    def record(
        self, metrics: Metrics, error: ParaserveError | None, cause: Exception | None = None
    ) -> None:
        """Logs and counts the finished call. `cause` is a failure that no one expected."""
        seconds = time.monotonic() - self._started
        status = error.status if error else "OK"
        metrics.requests.labels(self._method, status).inc()
        if self._is_recording:
            metrics.request_seconds.labels(self._method).observe(seconds)
        fields = {
            "request_id": self.id,
            "method": self._method,
            "status": status,
            "seconds": round(seconds, 4),
            **self.notes,
        }
        usage = self._usage
        if usage.model:
            fields["model"] = usage.model
            fields["audio_seconds"] = round(usage.audio_seconds, 4)
            fields["queue_seconds"] = round(usage.queue_seconds, 4)
            fields["model_seconds"] = round(usage.model_seconds, 4)
        if error:
            fields["reason"] = error.reason
        level = logging.ERROR if cause else logging.INFO
        log.log(level, "Call", extra={"fields": fields}, exc_info=cause)
