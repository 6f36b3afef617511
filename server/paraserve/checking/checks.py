"""The two things that can be checked: anyone's graph, and a model as Paraserve runs it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from paraserve.checking.invariance import Invariance
from paraserve.checking.sizes import Ranges, Sweep
from paraserve.checking.subject import Subject
from paraserve.cores import usable_cores
from paraserve.engine.lanes import make_lane
from paraserve.engine.self_check import SelfCheck
from paraserve.engine.workload import Workload
from paraserve.errors import SetupError
from paraserve.findings import Report
from paraserve.jobs import LONGEST_SAMPLES
from paraserve.models.finding import find_model
from paraserve.models.loading import load_model
from paraserve.options import EngineOptions
from paraserve.runtime.device import choose_device
from paraserve.runtime.padding import ROW_BUCKETS

_BATCH = 3


def check_graph(
    path: Path, options: EngineOptions, ranges: Ranges, values: Mapping[str, float]
) -> Report:
    subject, report = (
        Subject(path, choose_device(options.device, options.precision), values),
        Report(),
    )
    _refuse_unknown(ranges, subject.inputs.dimensions)
    if (base := Sweep(subject, ranges, report).run()) is not None:
        Invariance(subject, base, report).run()
    return report


def check_served(model: str, options: EngineOptions, ranges: Ranges) -> Report:
    _refuse_unknown(ranges, ["rows"])
    device = choose_device(options.device, options.precision)
    loaded = load_model(find_model(model, options.hub), device, options)
    workload, info = Workload(loaded, 0), loaded.card.info
    lane = make_lane(
        loaded, workload, replace(options, batch_size=_BATCH, cuda_graphs=True), usable_cores()
    )
    longest = loaded.card.stacking.count_rows(LONGEST_SAMPLES)
    low, high = ranges.get("rows", (1, longest))
    if high > longest:
        raise SetupError(f"{info.name} is never given more than {longest} rows.")
    # Shapes change at the edges of the buckets.
    edges = (edge + step for edge in ROW_BUCKETS for step in (0, 1))
    lengths = sorted(rows for rows in {low, high, 2, 3, 13, *edges} if low <= rows <= high)
    report = Report([*SelfCheck(loaded, workload, lane).findings(lengths, _BATCH)])
    tried = (
        "its one size of chunk"
        if info.streaming
        else f"{len(lengths)} lengths from {low} to {high} rows"
    )
    batches = f", and in padded batches of {_BATCH}" if lane.max_items > 1 else ""
    report.notes.append(
        f"Ran in {info.precision} on {info.device} at {tried}: alternated{batches}."
    )
    return report


def _refuse_unknown(ranges: Ranges, dimensions: list[str]) -> None:
    if unknown := ranges.keys() - set(dimensions):
        known = ", ".join(dimensions) or "none"
        raise SetupError(f"The model has no dynamic dimension {min(unknown)}. It has: {known}.")
