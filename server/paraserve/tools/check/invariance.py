"""Checks that a graph's answer to one input depends on nothing else."""

from collections.abc import Callable, Mapping
from contextlib import suppress

import numpy as np
import onnx

from paraserve.engine.findings import Finding, Kind, Report
from paraserve.errors import InferenceError
from paraserve.messages.arrays import Array
from paraserve.tools.check.inputs import Sizes
from paraserve.tools.check.subject import Subject, plain, reads

Tensors = Mapping[str, Array]

# As shares of a tensor's spread. CUDA's TF32 and fp16 keep only ten bits.
_EXACT, _ROUNDED = 1e-3, 3e-2
_ALTERNATIONS = 4
# A leak may show in only some inputs: Paraformer's needs a token that ends at the edge.
_TRIALS = 16
_FARTHEST = 257


class Invariance:
    def __init__(self, subject: Subject, base: Sizes, report: Report) -> None:
        self._subject, self._inputs = subject, subject.inputs
        self._base = base
        self._report = report

    def run(self) -> None:
        batch, padded = self._inputs.batch, self._inputs.padded_dimension
        notes, base = self._report.notes, self._base
        if not self._repeats():
            return
        notes.append(f"Alternating two inputs {_ALTERNATIONS} times changes nothing.")
        if not batch or base[batch] != 1 or not self._subject.works({**base, batch: 2}):
            notes.append("Batches were not compared: it has no batch dimension that takes 1 and 2.")
            return
        if self._compare(Kind.NEIGHBOURS, "beside another input of the same size", base):
            notes.append("A neighbour in the batch changes nothing.")
            if not padded or (longer := self._larger(padded)) == base:
                notes.append(
                    "Padding was not tried: it needs a lengths or mask input, and two sizes."
                )
            elif self._compare(
                Kind.PADDING, f"padded from {padded}={base[padded]} to {longer[padded]}", longer
            ):
                notes.append("Padding changes nothing.")

    def _repeats(self) -> bool:
        """A, B, A, B on a new session."""
        varied = [name for name in self._base if name != self._inputs.batch]
        other = self._larger(varied[0]) if varied else self._base
        both = self._inputs.make(self._base), self._inputs.make(other, seed=1)
        session, first = self._subject.open(), dict[int, Tensors]()
        for run in range(2 * _ALTERNATIONS):
            lead = f"It depends on history: alternating two inputs, run {run + 1}"
            try:
                outputs = session.run(feeds := both[run % 2])
            except InferenceError as error:
                self._add(Kind.HISTORY, f"{lead} fails: {plain(str(error))}.")
                return False
            if change := self._worst(first.setdefault(run % 2, outputs), outputs):
                self._add_change(Kind.HISTORY, f"{lead} repeats an input", change, feeds, feeds)
                return False
        return True

    def _compare(self, kind: Kind, how: str, neighbour: Sizes) -> bool:
        session, lead = self._subject.open(), f"It depends on {kind}: an input is {how}"
        for trial in range(_TRIALS):
            alone = self._inputs.make(self._base, seed=2 * trial)
            batch = self._inputs.together(alone, self._inputs.make(neighbour, seed=2 * trial + 1))
            try:
                change = self._worst(session.run(alone), session.run(batch))
            except InferenceError as error:
                self._add(kind, f"{lead}, and it fails: {plain(str(error))}.")
                return False
            if change:
                self._add_change(kind, lead, change, alone, batch)
                return False
        return True

    def _larger(self, name: str) -> Sizes:
        start = self._base[name] * 3 // 2 + 1
        sizes = ({**self._base, name: size} for size in range(start, start + _FARTHEST))
        return next(filter(self._subject.works, sizes), self._base)

    def _worst(self, one: Tensors, other: Tensors) -> tuple[float, str] | None:
        return max(
            ((by, name) for name in one if (by := self._change(one[name], other[name]))),
            default=None,
        )

    def _change(self, alone: Array, other: Array) -> float:
        """The largest difference in the part that the input alone gives; 0 if it is rounding."""
        if alone.ndim != other.ndim or alone.dtype.kind not in "fiub":
            return 0
        shared = tuple(map(slice, map(min, alone.shape, other.shape)))
        one, two = (
            np.nan_to_num(each[shared].astype(np.float64), posinf=1e30, neginf=-1e30)
            for each in (alone, other)
        )
        if not one.size:
            return 0
        rounded = self._subject.device.is_cuda or alone.dtype == np.float16
        spread = max(one.std(), np.abs(one).mean() / 10, 1e-3)
        change = float(np.abs(one - two).max())
        return change if change > spread * (_ROUNDED if rounded else _EXACT) else 0

    def _add_change(
        self, kind: Kind, lead: str, change: tuple[float, str], one: Tensors, other: Tensors
    ) -> None:
        message, name = f"{lead}, and output {change[1]} changes by up to {change[0]:.3g}.", ""
        with suppress(InferenceError):
            inside = [self._subject.values(self._subject.producers, each) for each in (one, other)]

            def differs(name: str) -> bool:
                # Shapes and masks differ by right.
                known = name in inside[0] and inside[0][name].dtype not in (np.int64, np.bool_)
                return known and bool(self._change(inside[0][name], inside[1][name]))

            if node := self._source(change[1], differs):
                message += f" The change starts at {node.op_type} node {node.name}."
                name = node.name
        self._add(kind, message, name)

    def _source(self, tensor: str, differs: Callable[[str], bool]) -> onnx.NodeProto | None:
        """Follows the change upstream, to a node whose inputs have not changed."""
        node = self._subject.producers.get(tensor)
        while node and (earlier := next(filter(differs, reads(node)), None)):
            node = self._subject.producers[earlier]
        return node

    def _add(self, kind: Kind, message: str, node: str = "") -> None:
        self._report.findings.append(Finding(kind, message, node))
