"""The server's limits. Work that has begun is never refused later, so these bound every queue."""

import math
import shutil
import tempfile
from collections.abc import Sequence

from paraserve.errors import OverloadedError
from paraserve.messages.arrays import SAMPLE_RATE
from paraserve.messages.description import ModelDescription, ModelKind
from paraserve.recognition.budgets import Budget, SharedCounters
from paraserve.settings import MAX_STREAMS, Limits

_QUEUE_WORK_SECONDS, _MAX_QUEUED_SECONDS = 60, 4 * 3600
# Beyond this share of a device, live latency climbs steeply.
_LIVE_SHARE = {"cpu": 0.6, "cuda": 0.7}
# The streams that one process can read with time to spare, and how far past that it may be pushed.
_STREAMS_PER_WORKER, _MAX_IMBALANCE = 200, 1.5
# An offline model that gives a stream's interims decodes its audio about this many more times.
_REPEATS = 3
_SENTENCE_SECONDS = 6
_WHOLE = 10**9
# For calls that have not yet said what they want.
_SPARE_CALLS = 256
_MEMORY_SHARES = {"messages": 1 / 2, "decoding": 3 / 8, "hotwords": 1 / 8}
# At worst, a stream holds its longest sentence three times.
_BYTES_PER_STREAM = 6 << 20


class Admission:
    def __init__(
        self, limits: Limits, descriptions: Sequence[ModelDescription], counters: SharedCounters
    ) -> None:
        self.limits, self._counters = limits, counters
        self.budgets: dict[str, Budget] = {}
        self._vad_cost = sum(each.cost for each in descriptions if each.kind is ModelKind.VAD)
        streams = limits.streams or MAX_STREAMS
        queued = limits.queued_seconds or self._a_minutes_work(descriptions)
        spool_mb = limits.spool_mb or max(1, shutil.disk_usage(tempfile.gettempdir()).free >> 21)
        calls, new = limits.requests + streams + _SPARE_CALLS, self._new_budget
        self.calls = new("calls", calls, f"{calls} open calls", "--max-requests")
        self.requests = new(
            "requests", limits.requests, f"{limits.requests} requests", "--max-requests"
        )
        self.streams = new("streams", streams, f"{streams} streams", "--max-streams")
        self.live = new("live", _WHOLE, "streams that it can keep up with", "--max-streams")
        self.queue = new(
            "queue", queued * SAMPLE_RATE, f"{queued} s of queued audio", "--max-queued-seconds"
        )
        self.spool = new(
            "spool", spool_mb << 20, f"{spool_mb} MB of uploads on disk", "--max-spool-mb"
        )
        self.messages, self.decoding, self.hotwords = (
            new(name, int(mb * 2**20), f"{mb:g} MB of memory for {name}", "--max-memory-mb")
            for name, share in _MEMORY_SHARES.items()
            for mb in [limits.memory_mb * share]
        )

    def check_own_streams(self) -> None:
        """A connection stays with one worker, which cannot carry the whole server's streams."""
        even = max(_STREAMS_PER_WORKER, (self.limits.streams or 0) / self._counters.workers)
        if self._counters.workers > 1 and self.streams.own() >= (
            most := int(even * _MAX_IMBALANCE)
        ):
            raise OverloadedError(
                f"This connection's worker is at its limit of {most} streams; spread them over"
                " more connections."
            )

    def stream_share(self, finals: ModelDescription, interims: ModelDescription | None) -> int:
        """How much of the `live` budget one such stream needs while its speaker talks."""
        cost = self._vad_cost + finals.cost * (1 + finals.live_context_seconds / _SENTENCE_SECONDS)
        if interims and interims is not finals:
            cost += interims.cost
        elif interims and finals.kind is not ModelKind.STREAMING:
            cost += _REPEATS * finals.cost
        if self.limits.streams or not cost:
            return 0
        host = 1 / (_STREAMS_PER_WORKER * self._counters.workers)
        return int(_WHOLE * max(cost / self._counters.engines / _LIVE_SHARE[finals.device], host))

    def most_streams(self, finals: ModelDescription, interims: ModelDescription | None) -> int:
        return max(1, min(self.streams.limit, _WHOLE // (self.stream_share(finals, interims) or 1)))

    def most_bytes(self) -> int:
        """What this worker's calls may have in memory, with room for messages on their way."""
        counted = self.messages.own() + self.decoding.own() + self.hotwords.own()
        audio = 4 * self.queue.own() + _BYTES_PER_STREAM * self.streams.own()
        return counted + audio + self.messages.limit // 2 // self._counters.workers

    def _new_budget(self, name: str, limit: int, what: str, option: str) -> Budget:
        refusal = f"The server is at its limit of {what}; retry later, or set {option}."
        self.budgets[name] = Budget(self._counters, len(self.budgets), limit, refusal)
        return self.budgets[name]

    def _a_minutes_work(self, descriptions: Sequence[ModelDescription]) -> int:
        default = min(
            descriptions, key=lambda each: (not each.transcribes, each.kind is ModelKind.STREAMING)
        )
        cost = max(default.cost / self._counters.engines, 1e-9)
        return math.ceil(min(_MAX_QUEUED_SECONDS, _QUEUE_WORK_SECONDS / cost))
