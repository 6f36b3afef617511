"""One set of metrics from several processes."""

from collections.abc import Iterable

from prometheus_client import Metric

# A sum of these would mean nothing.
_LARGEST = ("_start_time_seconds", "_max_fds", "_info", "_limit")


def add_up(snapshots: Iterable[Iterable[Metric]]) -> list[Metric]:
    totals: dict[str, tuple[Metric, dict[tuple[str, tuple[tuple[str, str], ...]], float]]] = {}
    for family in (family for snapshot in snapshots for family in snapshot):
        _, values = totals.setdefault(
            family.name, (Metric(family.name, family.documentation, family.type), {})
        )
        combine = max if family.name.endswith(_LARGEST) else sum
        for sample in family.samples:
            key = sample.name, tuple(sample.labels.items())
            values[key] = combine((values.get(key, 0), sample.value))
    for total, values in totals.values():
        for (name, labels), value in values.items():
            total.add_sample(name, dict(labels), value)
    return [total for total, _ in totals.values()]


def lasting(snapshot: Iterable[Metric]) -> list[Metric]:
    """What still counts after its process has gone, so that totals never fall."""
    return [family for family in snapshot if family.type != "gauge"]
