"""Runs a plan in as many processes as it takes, and searches for the most streams."""

import math
import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from threading import Barrier

from paraserve import process
from paraserve.process import usable_cores
from paraserve.tools.load.plan import Clip, Plan
from paraserve.tools.load.report import Report
from paraserve.tools.load.traffic import Tally, Traffic

# What one process can send with ease; the first guess at how many are needed.
_STREAMS, _RATE, _CALLERS = 300, 400, 128
_RAMP_RESOLUTION = 0.05

_start_together: Barrier


def measure(plan: Plan, clips: Sequence[Clip], processes: int | None = None) -> Report:
    """Unless `processes` is given, a run that the tester itself limits is repeated with more."""
    if processes:
        return _run(plan, clips, processes)
    most = usable_cores()
    needed = plan.streams / _STREAMS + plan.rate / _RATE + plan.concurrency / _CALLERS
    report = _run(plan, clips, min(most, math.ceil(needed)))
    while report.tester_was_the_limit and report.processes < most:
        report = _run(plan, clips, min(most, 2 * report.processes))
    return report


def ramp(plan: Plan, bound_ms: float, run: Callable[[Plan], Report]) -> Iterator[Report]:
    """Doubles the streams until the bound is broken, then halves the gap."""
    good, bad, streams = 0, math.inf, plan.streams
    while bad - good > max(1, good * _RAMP_RESOLUTION):
        report = run(replace(plan, streams=streams))
        yield report
        good, bad = (streams, bad) if report.within(bound_ms) else (good, streams)
        streams = int(min(2 * good, (good + bad) / 2)) if good else streams // 2


def most_streams(reports: Sequence[Report], bound_ms: float) -> int:
    return max((report.streams for report in reports if report.within(bound_ms)), default=0)


def _run(plan: Plan, clips: Sequence[Clip], processes: int) -> Report:
    if processes == 1:
        return Report.of(plan, [process.run_loop(Traffic(plan, clips, 0, 1).send())])
    context = multiprocessing.get_context("spawn")  # gRPC does not survive a fork.
    with ProcessPoolExecutor(processes, context, _join, (context.Barrier(processes),)) as pool:
        shares = [pool.submit(_send, plan, clips, index, processes) for index in range(processes)]
        return Report.of(plan, [share.result() for share in shares])


def _join(barrier: Barrier) -> None:
    global _start_together
    _start_together = barrier


def _send(plan: Plan, clips: Sequence[Clip], index: int, shares: int) -> Tally:
    process.settle()
    _start_together.wait()
    return process.run_loop(Traffic(plan, clips, index, shares).send())
