"""The figures of one load test."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from paraserve.tools.load.plan import Plan
from paraserve.tools.load.traffic import Tally

_BUSY_CPU_SHARE = 0.9
_LATE_TIMER_SECONDS = 0.05


@dataclass(frozen=True)
class Latency:
    count: int
    p50_ms: float
    p95_ms: float
    p99_ms: float

    @classmethod
    def of(cls, seconds: Sequence[float]) -> Self:
        return cls(len(seconds), *(np.percentile(seconds, [50, 95, 99]) * 1000).round(1).tolist())


@dataclass(frozen=True)
class Report:
    concurrency: int
    rate: float
    streams: int
    seconds: float
    requests_a_second: float
    request_audio_seconds_a_second: float
    stream_audio_seconds_a_second: float
    latency: dict[str, Latency]
    """By kind of result: `request`, `interim` and `final`."""
    errors: dict[str, int]
    transcripts_compared: int
    transcripts_changed: int
    processes: int
    tester_was_the_limit: bool

    @classmethod
    def of(cls, plan: Plan, tallies: Sequence[Tally]) -> Self:
        seconds = max(tally.wall_seconds for tally in tallies)
        latencies = {
            kind: [value for tally in tallies for value in tally.latencies[kind]]
            for kind in tallies[0].latencies
        }

        def audio(kind: str) -> float:
            return round(sum(tally.audio_seconds[kind] for tally in tallies) / seconds, 2)

        return cls(
            plan.concurrency,
            plan.rate,
            plan.streams,
            round(seconds, 2),
            round(len(latencies["request"]) / seconds, 2),
            audio("requests"),
            audio("streams"),
            {kind: Latency.of(values) for kind, values in latencies.items() if values},
            dict(sum((tally.errors for tally in tallies), Counter[str]())),
            sum(tally.compared for tally in tallies),
            sum(tally.changed for tally in tallies),
            len(tallies),
            any(map(_overworked, tallies)),
        )

    def within(self, bound_ms: float) -> bool:
        """Whether the streams had results, no errors, and a p99 latency within the bound."""
        live = [self.latency[kind].p99_ms for kind in ("interim", "final") if kind in self.latency]
        return bool(live) and max(live) <= bound_ms and not self.errors


def _overworked(tally: Tally) -> bool:
    late = np.percentile(tally.own_delays or [0], 99) > _LATE_TIMER_SECONDS
    return bool(late) or tally.cpu_share > _BUSY_CPU_SHARE
