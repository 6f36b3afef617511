"""The two things that can be checked: anyone's graph, and a model as Paraserve runs it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from paraserve.engine.findings import Report
from paraserve.engine.runner import ModelRunner
from paraserve.engine.self_check import SelfCheck
from paraserve.errors import SetupError
from paraserve.messages.description import ModelKind
from paraserve.messages.jobs import LONGEST_SAMPLES
from paraserve.models.loading import load_model
from paraserve.models.store.lookup import find_model
from paraserve.process import usable_cores
from paraserve.runtime.device import choose_device
from paraserve.runtime.padding import BUCKETS
from paraserve.settings import EngineOptions
from paraserve.tools.check.invariance import Invariance
from paraserve.tools.check.sizes import Ranges, Sweep
from paraserve.tools.check.subject import Subject

_BATCH = 3


def check_graph(
    path: Path, options: EngineOptions, ranges: Ranges, values: Mapping[str, float]
) -> Report:
    subject = Subject(path, choose_device(options.device, options.precision), values)
    report = Report()
    _refuse_unknown(ranges, subject.inputs.dimensions)
    if (base := Sweep(subject, ranges, report).run()) is not None:
        Invariance(subject, base, report).run()
    return report


def check_served(model: str, options: EngineOptions, ranges: Ranges) -> Report:
    _refuse_unknown(ranges, ["frames"])
    device = choose_device(options.device, options.precision)
    loaded = load_model(find_model(model, options.hub), device, options)
    options = replace(options, batch_size=_BATCH, cuda_graphs=True, max_streams=0)
    runner, info = ModelRunner(loaded, options, usable_cores()), loaded.description
    runner.record_graphs()
    longest = loaded.description.frame_rate.count_frames(LONGEST_SAMPLES)
    low, high = ranges.get("frames", (1, longest))
    if high > longest:
        raise SetupError(f"{info.name} is never given more than {longest} frames.")
    # Shapes change at the edges of the buckets.
    edges = (edge + step for edge in BUCKETS for step in (0, 1))
    lengths = sorted(frames for frames in {low, high, 2, 3, 13, *edges} if low <= frames <= high)
    report = Report([*SelfCheck(runner).findings(lengths, _BATCH)])
    tried = (
        "its one size of chunk"
        if info.kind is ModelKind.STREAMING
        else f"{len(lengths)} lengths from {low} to {high} frames"
    )
    batches = f", and in padded batches of {_BATCH}" if runner.max_items > 1 else ""
    report.notes.append(
        f"Ran in {info.precision} on {info.device} at {tried}: alternated{batches}."
    )
    return report


def _refuse_unknown(ranges: Ranges, dimensions: list[str]) -> None:
    if unknown := ranges.keys() - set(dimensions):
        known = ", ".join(dimensions) or "none"
        raise SetupError(f"The model has no dynamic dimension {min(unknown)}. It has: {known}.")
