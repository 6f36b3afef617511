"""Checks that a result depends on its own audio alone, with the model run as the server runs it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from paraserve.engine.dummy import Item, dummy_batch
from paraserve.engine.findings import Finding, Kind
from paraserve.engine.runner import ModelRunner
from paraserve.errors import ParaserveError
from paraserve.messages.description import ModelKind
from paraserve.messages.jobs import Tokens, Utterance
from paraserve.models.rebuild import verify

QUICK_FRAMES = 26
_SHORTER = 0.8
_WEIGHT_TOLERANCE = 0.15


class SelfCheck:
    def __init__(self, runner: ModelRunner) -> None:
        self._runner = runner

    def findings(
        self, lengths: Sequence[int] = (QUICK_FRAMES,), batch: int = 3
    ) -> Iterator[Finding]:
        """Tries utterances of each length in frames, or a streaming model's one size of chunk."""
        for frames in (
            lengths[:1] if self._runner.description.kind is ModelKind.STREAMING else lengths
        ):
            try:
                yield from self._compare(frames, min(batch, self._runner.max_items))
            except ParaserveError as error:
                yield Finding(Kind.SOME_SIZES, f"It fails at {frames} frames: {error}")

    def _compare(self, frames: int, batch: int) -> Iterator[Finding]:
        run, fewer = self._runner.run, max(1, int(frames * _SHORTER))
        if self._runner.bucketed and self._runner.padded_frames(
            fewer
        ) != self._runner.padded_frames(frames):
            fewer = frames
        long = self._dummy_batch(max(2, batch), frames)
        short = self._dummy_batch(max(2, batch), fewer, variant=1)[-1]
        alone = [run([item], True)[0] for item in (long[0], short)]
        again = [run([item], False)[0] for item in (long[0], short)]
        if not all(map(self._same, alone, again)):
            yield Finding(
                Kind.HISTORY, f"At {frames} frames, the same audio gives another result later."
            )
        elif batch > 1:
            first, *_, last = run([*long[: batch - 1], short], False)
            if not self._same(alone[0], first):
                yield Finding(Kind.NEIGHBOURS, f"At {frames} frames, a result changes in a batch.")
            elif not self._same(alone[1], last):
                yield Finding(Kind.PADDING, f"A result changes when {fewer} frames are padded.")

    def _dummy_batch(self, count: int, frames: int, variant: int = 0) -> list[Item]:
        items = dummy_batch(self._runner.description, count, frames, variant)
        return [
            replace(item, every_frame=True) if isinstance(item, Utterance) else item
            for item in items
        ]

    def _same(self, one: Tokens, other: Tokens) -> bool:
        if not self._runner.device.is_cuda:
            return np.array_equal(one.ids, other.ids) and np.array_equal(one.scores, other.scores)
        # CUDA rounds differently in batches of different sizes.
        if (description := self._runner.description).transducer:
            one, other = verify.until_they_part(one, other)
        changes = verify.disagreement([one], [other], description)
        return changes.acceptable and abs(one.weight - other.weight) < _WEIGHT_TOLERANCE
