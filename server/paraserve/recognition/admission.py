"""Bounds the work in progress. Admitted work is never refused later, so this bounds every queue."""

import math
from collections.abc import Iterator, MutableSequence, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from paraserve.errors import OverloadedError
from paraserve.messages.arrays import SAMPLE_RATE
from paraserve.messages.description import ModelDescription
from paraserve.settings import MOST_STREAMS, Limits

BUDGETS = 5
_MESSAGE_BYTES = 2 << 30
_QUEUE_WORK_SECONDS, _MOST_QUEUED_SECONDS = 60, 4 * 3600
# Beyond this share of a device, live latency climbs steeply.
_LIVE_SHARE = 0.6
# The streams that one process can read, with time to spare.
_STREAMS_A_WORKER = 150
# An offline model that gives a stream's interims decodes its audio about this many more times.
_REPEATS = 3
_WHOLE = 10**9


@dataclass(frozen=True)
class SharedCounters:
    """The counts behind the limits, shared by all workers. Each writes only at its own place."""

    counts: MutableSequence[int] = field(default_factory=lambda: [0] * BUDGETS)
    place: int = 0
    workers: int = 1
    engines: int = 1

    def clear(self) -> None:
        for budget in range(BUDGETS):
            self.counts[budget * self.workers + self.place] = 0


class Budget:
    """For use on one event loop."""

    def __init__(self, counters: SharedCounters, index: int, limit: int, refusal: str) -> None:
        self.limit = limit
        self._refusal = refusal
        self._counts = counters.counts
        self._all = slice(index * counters.workers, (index + 1) * counters.workers)
        self._own = index * counters.workers + counters.place

    @property
    def fill(self) -> float:
        return sum(self._counts[self._all]) / self.limit

    def own(self) -> int:
        return self._counts[self._own]

    def own_share(self) -> float:
        return self.own() / self.limit

    def add(self, amount: int) -> None:
        self._counts[self._own] += amount

    def check(self, amount: int) -> None:
        """An idle server takes anything."""
        if (used := sum(self._counts[self._all])) and used + amount > self.limit:
            raise OverloadedError(self._refusal)

    @contextmanager
    def admit(self, amount: int = 1) -> Iterator[None]:
        self.check(amount)
        self.add(amount)
        try:
            yield
        finally:
            self.add(-amount)


class Admission:
    def __init__(
        self, limits: Limits, descriptions: Sequence[ModelDescription], counters: SharedCounters
    ) -> None:
        self.limits, self._counters = limits, counters
        self._vad_cost = sum(each.cost for each in descriptions if each.detects_speech)
        streams, queued = limits.streams or MOST_STREAMS, limits.queued_seconds
        if not queued:
            cost = (
                min(
                    descriptions,
                    key=lambda description: (not description.transcribes, description.streaming),
                ).cost
                / counters.engines
            )
            queued = math.ceil(min(_MOST_QUEUED_SECONDS, _QUEUE_WORK_SECONDS / max(cost, 1e-9)))
        budgets = {
            "requests": (limits.requests, f"of {limits.requests} requests", "--max-requests"),
            "streams": (streams, f"of {streams} streams", "--max-streams"),
            "live": (_WHOLE, "of streams that it can keep up with", "--max-streams"),
            "queue": (
                queued * SAMPLE_RATE,
                f"of {queued} s of queued audio",
                "--max-queued-seconds",
            ),
            "messages": (_MESSAGE_BYTES, "of 2 GiB of messages in memory", ""),
        }
        self.budgets = {}
        for index, (name, (limit, what, option)) in enumerate(budgets.items()):
            advice = f"retry later, or set {option}" if option else "retry later"
            refusal = f"The server is at its limit {what}; {advice}."
            self.budgets[name] = Budget(counters, index, limit, refusal)
        self.requests, self.streams, self._live, self.queue, self.messages = self.budgets.values()

    @contextmanager
    def admit_stream(
        self, finals: ModelDescription, interims: ModelDescription | None
    ) -> Iterator[None]:
        share = 0 if self.limits.streams else self._share(finals, interims)
        with self.streams.admit(), self._live.admit(int(share * _WHOLE)):
            yield

    def most_streams(self, finals: ModelDescription, interims: ModelDescription | None) -> int:
        if self.limits.streams or not finals.cost:
            return self.streams.limit
        return max(1, min(self.streams.limit, int(1 / self._share(finals, interims))))

    def _share(self, finals: ModelDescription, interims: ModelDescription | None) -> float:
        """How much of the server one such stream needs while its speaker talks."""
        cost = self._vad_cost + finals.cost
        if interims and interims is not finals:
            cost += interims.cost
        elif interims and not finals.streaming:
            cost += _REPEATS * finals.cost
        host = 1 / (_STREAMS_A_WORKER * self._counters.workers) if cost else 0
        return max(cost / self._counters.engines / _LIVE_SHARE, host)
