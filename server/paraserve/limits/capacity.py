"""Works out the limits from the options, and from the models' measured speed."""

import math
import shutil
import tempfile
from collections.abc import Sequence

from paraserve.limits.budget import Budget, Budgets
from paraserve.limits.counters import Column, SharedCounters
from paraserve.messages.arrays import SAMPLE_RATE
from paraserve.messages.description import ModelDescription, ModelKind
from paraserve.settings import MAX_STREAMS, Limits

# By default the queue takes what the device decodes in this time, up to a maximum of audio.
_QUEUE_WORK_SECONDS = 60
_MAX_QUEUED_SECONDS = 4 * 3600
# Open calls beyond the recordings and streams, for those that have not yet said what they want.
_SPARE_CALLS = 256
# Beyond this fraction of a device, live latency climbs steeply.
_LIVE_FRACTION = {"cpu": 0.6, "cuda": 0.7}
# The streams that one process can read with time to spare, and how far past that it may be pushed.
_STREAMS_PER_WORKER = 200
_MAX_IMBALANCE = 1.5
# An offline model that gives a stream's interims decodes its audio about this many more times.
_INTERIM_REPEATS = 3
_TYPICAL_SENTENCE_SECONDS = 6
# Large, so that weights can be whole numbers.
_MIN_STREAM_WEIGHT = 10**6


class Capacity:
    def __init__(
        self, limits: Limits, models: Sequence[ModelDescription], counters: SharedCounters
    ) -> None:
        self.limits = limits
        self.workers = counters.workers
        self._models = models
        self._counters = counters
        self._max_streams = limits.streams or MAX_STREAMS
        self._total_weight = self._max_streams * _MIN_STREAM_WEIGHT
        self._vad_cost = sum(each.cost for each in models if each.kind is ModelKind.VAD)

    def new_budgets(self) -> Budgets:
        limits = self.limits
        calls = limits.requests + self._max_streams + _SPARE_CALLS
        streams = (
            f"{limits.streams} streams" if limits.streams else "streams that it can keep up with"
        )
        queued = limits.queued_seconds or self._default_queued_seconds()
        memory_mb = limits.memory_mb
        spool_mb = limits.spool_mb or _default_spool_mb()
        columns = (Column(self._counters, index) for index in range(len(Budgets._fields)))

        def budget(limit: int, what: str, option: str, *, elastic: bool = False) -> Budget:
            refusal = f"The server is at its limit of {what}; retry later, or set {option}."
            return Budget(next(columns), limit, refusal, elastic=elastic)

        return Budgets(
            budget(calls, f"{calls} open calls", "--max-requests"),
            budget(limits.requests, f"{limits.requests} requests", "--max-requests"),
            budget(self._total_weight, streams, "--max-streams"),
            budget(queued * SAMPLE_RATE, f"{queued} s of queued audio", "--max-queued-seconds"),
            budget(memory_mb << 20, f"{memory_mb} MB of memory", "--max-memory-mb", elastic=True),
            budget(
                spool_mb << 20, f"{spool_mb} MB of uploads on disk", "--max-spool-mb", elastic=True
            ),
        )

    def stream_weight(self, finals: ModelDescription, interims: ModelDescription | None) -> int:
        """How much of the `streams` budget one such stream needs while its speaker talks."""
        cost = self._stream_cost(finals, interims)
        if self.limits.streams or not cost:  # A model that was not timed has no cost.
            return _MIN_STREAM_WEIGHT
        of_devices = cost / self._counters.engines / _LIVE_FRACTION[finals.device]
        of_workers = 1 / (_STREAMS_PER_WORKER * self.workers)
        return max(_MIN_STREAM_WEIGHT, int(self._total_weight * max(of_devices, of_workers)))

    def max_streams(self, finals: ModelDescription, interims: ModelDescription | None) -> int:
        return max(1, self._total_weight // self.stream_weight(finals, interims))

    @property
    def max_streams_per_worker(self) -> float:
        """A connection stays with one worker, which cannot carry the whole server's streams."""
        if self.workers == 1:
            return math.inf
        even = max(_STREAMS_PER_WORKER, (self.limits.streams or 0) / self.workers)
        return int(even * _MAX_IMBALANCE)

    def _stream_cost(self, finals: ModelDescription, interims: ModelDescription | None) -> float:
        """Seconds of a device for each second of speech."""
        with_context = 1 + finals.live_context_seconds / _TYPICAL_SENTENCE_SECONDS
        cost = self._vad_cost + finals.cost * with_context
        if interims and interims is not finals:
            cost += interims.cost
        elif interims and finals.kind is not ModelKind.STREAMING:
            cost += _INTERIM_REPEATS * finals.cost
        return cost

    def _default_queued_seconds(self) -> int:
        """Goes by the model that a recording gets if it names none."""
        default = min(
            self._models, key=lambda each: (not each.transcribes, each.kind is ModelKind.STREAMING)
        )
        cost = max(default.cost / self._counters.engines, 1e-9)
        return math.ceil(min(_MAX_QUEUED_SECONDS, _QUEUE_WORK_SECONDS / cost))


def _default_spool_mb() -> int:
    free_mb = shutil.disk_usage(tempfile.gettempdir()).free >> 20
    return max(1, free_mb // 2)
