"""Builds a model's graphs in the fastest precision that passes verification."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from paraserve.errors import InferenceError, SetupError
from paraserve.messages.jobs import Tokens
from paraserve.models.family import Family, Rebuilt, Source
from paraserve.models.rebuild import verify
from paraserve.models.rebuild.cache import Verdict
from paraserve.models.rebuild.weights import MismatchError
from paraserve.runtime.device import Device
from paraserve.runtime.layers import Network
from paraserve.runtime.session import Session, prepack
from paraserve.settings import Precision

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Rebuild:
    name: str
    family: Family
    source: Source
    vocabulary: Sequence[str]
    device: Device
    probes: Sequence[verify.Probe]
    entry: Path

    def run(self, fastest: Precision) -> Verdict:
        """Leaves the chosen graphs in the entry. Raises MismatchError if there can be none."""
        try:
            exact = self._build_and_probe(Precision.FP32)
        except (ValueError, LookupError, InferenceError, SetupError) as error:
            self._raise_if_transient(error)
            raise MismatchError(f"its weights do not fit together ({error!r})") from error
        report = "it has no published graph to compare with"
        if original := self.source.original(dequantised=True):
            nats = verify.structure_error(original, self.probes, exact)
            report = f"fp32 log-probabilities are within {nats:.1e} of the original's"
        del original
        if fastest is Precision.FP32:
            return self._verdict(report, fastest)
        try:
            rounded = self._build_and_probe(fastest)
            changes = verify.disagreement(exact, rounded, self.source.description())
        except (InferenceError, SetupError) as error:
            self._raise_if_transient(error)
            report += f"; {fastest} fails ({error})"
        else:
            report += f"; {fastest} changes {changes.changed} of {changes.tokens} probe tokens"
            if changes.acceptable:
                return self._verdict(report, fastest)
        self._build(Precision.FP32)
        return replace(self._verdict(f"{report}, so fp32 is used", Precision.FP32), stepped_up=True)

    def _raise_if_transient(self, error: Exception) -> None:
        """A GPU may fail for want of memory, which must not be cached as the model's verdict."""
        if self.device.is_cuda and type(error) in {InferenceError, SetupError}:
            raise SetupError(f"The model cannot be checked on this GPU: {error}") from error

    def _verdict(self, report: str, precision: Precision) -> Verdict:
        return Verdict(report, self.family.name, precision, self.source.description())

    def _build(self, precision: Precision) -> None:
        log.info("%s: building the %s graphs.", self.name, precision)
        clear(self.entry)
        for name, net in self.source.graphs(lambda: Network(precision, self.device)):
            net.save(path := self.entry / f"{name}.onnx")
            if precision is Precision.INT8:
                prepack(path)

    def _build_and_probe(self, precision: Precision) -> list[Tokens]:
        self._build(precision)
        log.info("%s: trying them.", self.name)
        sessions = {path.stem: Session(path, self.device) for path in self.entry.glob("*.onnx")}
        description = replace(self.source.description(), vocabulary=self.vocabulary)
        model = self.family.open(Rebuilt(sessions, description, self.device))
        return [verify.decode(model, clip, every_frame=True) for clip in self.probes]


def clear(entry: Path) -> None:
    for path in entry.glob("*.onnx*"):
        path.unlink()
