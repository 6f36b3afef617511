"""Load reports as a table and as a plot."""

from collections.abc import Sequence
from pathlib import Path

from rich import box
from rich.table import Table

from paraserve.tools.load.report import Report

_PERCENTILES = ("p50", "p95", "p99")


def describe(report: Report) -> str:
    loads = {"callers": report.concurrency, "requests/s": report.rate, "streams": report.streams}
    return ", ".join(f"{amount:g} {unit}" for unit, amount in loads.items() if amount)


def table(reports: Sequence[Report]) -> Table:
    result = Table("Load", "Result", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in ("Count", "p50 ms", "p95 ms", "p99 ms", "Audio s/s", "Changed", "Errors"):
        result.add_column(heading, justify="right", overflow="fold")
    for report in reports:
        audio = report.request_audio_seconds_a_second + report.stream_audio_seconds_a_second
        errors = ", ".join(f"{count} {status}" for status, count in report.errors.items())
        changed = f"{report.transcripts_changed}/{report.transcripts_compared}"
        rows = [
            [
                kind,
                str(each.count),
                *(f"{ms:.0f}" for ms in (each.p50_ms, each.p95_ms, each.p99_ms)),
            ]
            for kind, each in report.latency.items()
        ] or [["none", "0", "", "", ""]]
        result.add_row(describe(report), *rows[0], f"{audio:.1f}", changed, errors or "0")
        for row in rows[1:]:
            result.add_row("", *row)
    return result


def plot(reports: Sequence[Report], bound_ms: float | None, path: Path) -> None:
    """Latency against streams for a ramp, which has a bound; otherwise by percentile."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    reports = sorted(reports, key=lambda report: report.streams)
    kinds = dict.fromkeys(kind for report in reports for kind in report.latency)
    for number, kind in enumerate(kinds):
        found = [(each.streams, each.latency[kind]) for each in reports if kind in each.latency]
        lines = [[getattr(latency, f"{name}_ms") for _, latency in found] for name in _PERCENTILES]
        if bound_ms is None:
            axes.plot(_PERCENTILES, [line[0] for line in lines], "o-", label=kind)
            continue
        for name, line, style in zip(_PERCENTILES, lines, (":", "--", "-"), strict=True):
            streams = [count for count, _ in found]
            axes.plot(streams, line, f"C{number}.{style}", label=f"{kind} {name}")
    if bound_ms is None:
        axes.set(title=describe(reports[0]), ylabel="Latency (ms)", ylim=(0, None))
    else:
        axes.axhline(bound_ms, color="grey", label="bound")
        axes.set(xlabel="Live streams", ylabel="Latency (ms)", yscale="log")
    axes.grid(alpha=0.3)
    if kinds:
        axes.legend()
    figure.savefig(path, dpi=130)
