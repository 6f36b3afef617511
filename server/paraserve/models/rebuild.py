"""Builds a model's graphs in the fastest precision that passes verification."""

from collections.abc import Sequence
from pathlib import Path

from paraserve.arrays import Floats
from paraserve.errors import InferenceError, SetupError
from paraserve.models import verify
from paraserve.models.cache import Verdict
from paraserve.models.export import MismatchError
from paraserve.models.family import Model, Source, Traits
from paraserve.options import Precision
from paraserve.runtime.device import Device
from paraserve.runtime.layers import Network
from paraserve.runtime.session import Session


def rebuild(
    source: Source, device: Device, precision: Precision, probes: Sequence[Floats], entry: Path
) -> Verdict:
    """Leaves the chosen graphs in `entry`. Raises MismatchError if there can be none."""

    def build(precision: Precision) -> Model:
        clear(entry)
        for name, net in source.graphs(lambda: Network(precision, device.convolution)):
            net.save(entry / f"{name}.onnx")
        return open_rebuilt(type(source), entry, traits, device)

    try:
        traits = source.traits()
        model = build(Precision.FP32)
        exact = [verify.hear(model, clip) for clip in probes]
    except (ValueError, LookupError, InferenceError) as error:
        raise MismatchError(f"its weights do not fit together ({error})") from error
    del model
    error_nats = verify.structure_error(source.original(dequantised=True), probes, exact)
    report = f"fp32 log-probabilities are within {error_nats:.1e} of the original's"

    fastest = device.fastest(precision)
    if fastest is Precision.FP32:
        return Verdict(report, fastest, traits)
    try:
        model = build(fastest)
        changes = verify.disagreement(exact, [verify.hear(model, clip) for clip in probes])
    except (InferenceError, SetupError) as error:
        report += f"; {fastest} fails ({error})"
    else:
        report += f"; {fastest} changes {changes.changed} of {changes.tokens} probe tokens"
        if changes.acceptable:
            return Verdict(report, fastest, traits)
    build(Precision.FP32)
    return Verdict(f"{report}, so fp32 is used", Precision.FP32, traits)


def open_rebuilt(family: type[Source], entry: Path, traits: Traits, device: Device) -> Model:
    sessions = {path.stem: Session(path, device) for path in entry.glob("*.onnx")}
    return family.open(sessions, traits, device)


def clear(entry: Path) -> None:
    for path in entry.glob("*.onnx*"):
        path.unlink()
