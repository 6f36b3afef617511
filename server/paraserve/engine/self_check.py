"""Checks that a model, run as the server runs it, hears only its own audio."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from paraserve.engine.workload import Item, Workload
from paraserve.errors import ParaserveError
from paraserve.findings import Finding, Kind
from paraserve.jobs import Tokens, Utterance
from paraserve.models import verify
from paraserve.models.loading import LoadedModel
from paraserve.scheduling.queues import Lane

QUICK_ROWS = 26
_SHORTER = 0.8
_WEIGHT_TOLERANCE = 0.15


class SelfCheck:
    def __init__(self, loaded: LoadedModel, workload: Workload, lane: Lane) -> None:
        self._loaded = loaded
        self._workload = workload
        self._lane = lane

    def findings(self, lengths: Sequence[int] = (QUICK_ROWS,), batch: int = 3) -> Iterator[Finding]:
        """Tries utterances of each length in rows, or a streaming model's one size of chunk."""
        for rows in lengths[:1] if self._workload.streaming else lengths:
            try:
                yield from self._compare(rows, min(batch, self._lane.max_items))
            except ParaserveError as error:
                yield Finding(Kind.SOME_SIZES, f"It fails at {rows} rows: {error}")

    def _compare(self, rows: int, batch: int) -> Iterator[Finding]:
        run, fewer = self._lane.run, max(1, int(rows * _SHORTER))
        if self._lane.bucketed and self._lane.padded_rows(fewer) != self._lane.padded_rows(rows):
            fewer = rows
        long = self._made_up(max(2, batch), rows)
        short = self._made_up(max(2, batch), fewer, variant=1)[-1]
        alone = [run([item], True)[0] for item in (long[0], short)]
        again = [run([item], False)[0] for item in (long[0], short)]
        if not all(map(self._same, alone, again)):
            yield Finding(
                Kind.HISTORY, f"At {rows} rows, the same audio gives another result later."
            )
        elif batch > 1:
            first, *_, last = run([*long[: batch - 1], short], False)
            if not self._same(alone[0], first):
                yield Finding(Kind.NEIGHBOURS, f"At {rows} rows, a result changes in a batch.")
            elif not self._same(alone[1], last):
                yield Finding(Kind.PADDING, f"A result changes when {fewer} rows are padded.")

    def _made_up(self, count: int, rows: int, variant: int = 0) -> list[Item]:
        items = self._workload.made_up(count, rows, variant)
        return [
            replace(item, every_row=True) if isinstance(item, Utterance) else item for item in items
        ]

    def _same(self, one: Tokens, other: Tokens) -> bool:
        if not self._loaded.device.is_cuda:
            return np.array_equal(one.ids, other.ids) and np.array_equal(one.scores, other.scores)
        # CUDA rounds differently in batches of different sizes.
        if (traits := self._loaded.model.traits).transducer:
            one, other = verify.until_they_part(one, other)
        changes = verify.disagreement([one], [other], traits)
        return changes.acceptable and abs(one.weight - other.weight) < _WEIGHT_TOLERANCE
