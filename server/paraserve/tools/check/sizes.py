"""Sweeps the dynamic dimensions, and explains the sizes at which a graph fails."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np
import onnx

from paraserve.engine.findings import Finding, Kind, Report
from paraserve.errors import InferenceError
from paraserve.messages.arrays import Array
from paraserve.tools.check import rules
from paraserve.tools.check.inputs import Sizes
from paraserve.tools.check.subject import Subject

Ranges = Mapping[str, tuple[int, int]]

_USUAL_SIZES = (64, 128, 224, 256, 97, 100, 384, 512, 16, 1024, 16_000)
_BATCH_RANGE, _HIGHEST = (1, 4), 512
_NEIGHBOURS, _SPREAD = 8, 16
# A failure is mapped size by size for this far on each side of one that works.
_DENSE = 130
_TINY, _BAKED = 16, re.compile(r"only \d+|\d+ to \d+")
_MAX_GUESSES, _LARGEST_GUESS = 500, 1 << 20


class Sweep:
    def __init__(self, subject: Subject, ranges: Ranges, report: Report) -> None:
        self._subject = subject
        self._ranges = ranges
        self._report = report

    def run(self) -> Sizes | None:
        """Gives sizes that work, if it finds any."""
        starts = [self._all_at(size) for size in _USUAL_SIZES]
        guesses = itertools.chain(starts, self._solutions(starts[0]), self._nearby(starts[0]))
        base = next(filter(self._subject.works, itertools.islice(guesses, _MAX_GUESSES)), None)
        if base is None:
            self._report.findings.append(self._finding(Kind.NEVER_RUNS, "It never runs", starts[0]))
            return None
        for name in self._subject.inputs.dimensions:
            self._sweep(name, base)
        return base

    def _all_at(self, size: int) -> dict[str, int]:
        def within_range(name: str) -> int:
            low, high = self._ranges.get(name, (1, _LARGEST_GUESS))
            wanted = 1 if name == self._subject.inputs.batch else size
            return wanted if low <= wanted <= high else min(high, low + -low % wanted)

        return {name: within_range(name) for name in self._subject.inputs.dimensions}

    def _nearby(self, start: Sizes) -> Iterator[Sizes]:
        first = max(start.values(), default=1)
        return map(self._all_at, (*range(first, first + _DENSE), *range(first - 1, 0, -1)))

    def _solutions(self, start: Sizes) -> Iterator[Sizes]:
        """Sizes at which what reaches the failing node would match a number baked into it."""
        node, _ = self._subject.failure(start)
        options = [[*self._solve(node, start, name), start[name]] for name in start] if node else []
        combinations = itertools.islice(itertools.product(*options), _MAX_GUESSES // 2)
        return (dict(zip(start, each, strict=True)) for each in combinations if node)

    def _solve(self, node: onnx.NodeProto, start: Sizes, name: str) -> list[int]:
        def numbers(size: int) -> list[int]:
            values = self._inputs_of(node, {**start, name: size}).values()
            return [number for value in values for number in _numbers_in(value)]

        step = 1 if name == self._subject.inputs.batch else 5 * start[name]
        here, there = numbers(start[name]), numbers(start[name] + step)
        pairs = list(zip(here, there, strict=False))
        fixed = {one for one, other in pairs if one == other > 1}
        found: dict[int, None] = {}
        for (one, other), target in itertools.product(dict.fromkeys(pairs), sorted(fixed)):
            if one != other:
                stride = step / (other - one)
                centre, reach = round(start[name] + (target - one) * stride), math.ceil(abs(stride))
                near = range(centre - reach, centre + reach + 1) if reach > 1 else [centre]
                found |= dict.fromkeys(sorted(near, key=lambda size: abs(size - centre)))
        others = math.prod(start.values()) // start[name]
        return [size for size in found if 0 < size * others <= _LARGEST_GUESS]

    def _sweep(self, name: str, base: Sizes) -> None:
        at, is_batch = base[name], name == self._subject.inputs.batch
        default = (1, max(_BATCH_RANGE[1] if is_batch else _HIGHEST, 2 * at))
        low, high = self._ranges.get(name, default)
        results: dict[int, bool] = {}

        def try_sizes(*sizes: int) -> None:
            wanted = (size for size in sizes if low <= size <= high or size == at)
            results.update({size: self._subject.works({**base, name: size}) for size in wanted})

        spread = np.geomspace(low, high, _SPREAD).round().astype(int).tolist()
        try_sizes(at, *range(at - _NEIGHBOURS // 2, at + _NEIGHBOURS // 2), *spread)
        if not _only_small_sizes_fail(results):
            try_sizes(*range(at - _DENSE, at + _DENSE))
        # Bisection finds the smallest and the largest size that work.
        for edge in (min, max):
            while gap := _gap_beyond(
                edge(s for s, ok in results.items() if ok), results, edge is max
            ):
                try_sizes(gap)
        if all(results.values()):
            self._report.notes.append(f"{name} works at {len(results)} sizes from {low} to {high}.")
        elif _only_small_sizes_fail(results) and name not in self._ranges and not is_batch:
            self._report.notes.append(f"{name} must be {rules.describe(results)}; tried to {high}.")
        else:
            self._explain(name, base, results)

    def _explain(self, name: str, base: Sizes, results: dict[int, bool]) -> None:
        # Broadcasting hides a mismatch where a length shrinks to 1.
        small = min(_TINY, base[name] // 4)
        rest = {size: works for size, works in results.items() if size > small}
        if not all(rest.values()):
            results = rest
        rule = rules.describe(results)
        failing = min(
            (s for s, works in results.items() if not works), key=lambda s: abs(s - base[name])
        )
        kind = Kind.FIXED_SIZE if _BAKED.fullmatch(rule) else Kind.SOME_SIZES
        cause = ", a size that was probably baked in by tracing" if kind is Kind.FIXED_SIZE else ""
        lead = f"It works only when {name} is {rule.removeprefix('only ')}{cause}"
        lead = lead.replace(" is multiples", " takes multiples").replace(
            " is sizes", " takes sizes"
        )
        finding = self._finding(kind, lead, {**base, name: failing})
        self._report.findings.append(replace(finding, dimension=name, rule=rule))

    def _finding(self, kind: Kind, lead: str, sizes: Sizes) -> Finding:
        node, why = self._subject.failure(sizes)
        at = ", ".join(f"{name}={size}" for name, size in sizes.items())
        at = f"With {at}," if at else "With its fixed shapes,"
        if not node:
            return Finding(kind, f"{lead}. {at} ONNX Runtime says: {why}.")
        shapes = {name: list(value.shape) for name, value in self._inputs_of(node, sizes).items()}
        listed = " and ".join(f"{name} {shape}" for name, shape in shapes.items())
        message = f"{lead}. {at} {node.op_type} node {node.name} fails"
        message += f" on {listed}: {why}." if listed else f": {why}."
        for role, name in zip(self._subject.input_names(node), node.input, strict=False):
            if len(role) > 1 and re.search(
                rf"\b{re.escape(role)}\b (must|should|input|has)", why, re.I
            ):
                message += f" The input at fault is `{role}`, the tensor {name}."
        return Finding(kind, message, node.name, shapes=shapes)

    def _inputs_of(self, node: onnx.NodeProto, sizes: Sizes) -> dict[str, Array]:
        with suppress(InferenceError):
            return self._subject.values(node.input, self._subject.inputs.make(sizes))
        return {}


def _numbers_in(value: Array) -> list[int]:
    """Its shape and size, and if it is a shape itself, the same of that."""
    numbers = [*value.shape, value.size]
    if value.dtype == np.int64 and value.size <= 8:
        numbers += [*value.ravel().tolist(), math.prod(value[value > 0].tolist())]
    return numbers


def _only_small_sizes_fail(results: Mapping[int, bool]) -> bool:
    outcomes = [results[size] for size in sorted(results)]
    return outcomes == sorted(outcomes)


def _gap_beyond(edge: int, results: Mapping[int, bool], upwards: bool) -> int:
    """The size halfway to the next one tried, which fails; 0 if there is none between."""
    beyond = [size for size in results if (size > edge if upwards else size < edge)]
    nearest = min(beyond, key=lambda size: abs(size - edge), default=edge)
    return (edge + nearest) // 2 if abs(nearest - edge) > 1 else 0
