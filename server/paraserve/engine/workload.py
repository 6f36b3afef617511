"""One model with its stream state, and made-up work of any shape to prepare it with."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from paraserve import fbank
from paraserve.arrays import Floats
from paraserve.audio.files import read_samples
from paraserve.jobs import Chunk, Sentence, Tokens, Utterance
from paraserve.models.family import Model, StreamingModel
from paraserve.models.folder import BUNDLED
from paraserve.models.loading import LoadedModel
from paraserve.models.punctuation import made_up_words
from paraserve.windows import FIRST_ROW, WINDOW_ROWS

Item = Utterance | Sentence | tuple[Chunk, int]
"""A whole item, or a chunk and its stream's slot."""

SCRATCH_SLOTS = 64
"""Slots after the streams' own, for made-up chunks."""


class Workload:
    def __init__(self, loaded: LoadedModel, stream_slots: int) -> None:
        self.loaded, model = loaded, loaded.model
        self._words = loaded.vocabulary if model.traits.punctuates else None
        self.streaming = model.traits.streaming
        self._stacking = model.traits.stacking
        self._stream_slots = stream_slots
        self._pool: Any = None
        if isinstance(model, StreamingModel):
            self._pool = model.new_pool(stream_slots + SCRATCH_SLOTS)

    def run(self, model: Model, items: Sequence[Any]) -> list[Tokens]:
        """`model` is this workload's own, on any set of sessions."""
        if isinstance(model, StreamingModel):
            chunks, slots = zip(*items, strict=True)
            return model.run(chunks, self._pool, slots)
        return model.run(items)

    def rows(self, item: Item) -> int:
        if isinstance(item, Sentence):
            return len(item.words)
        return (
            self._stacking.count_rows(len(item.samples))
            if isinstance(item, Utterance)
            else WINDOW_ROWS
        )

    def made_up(self, count: int, rows: int, variant: int = 0) -> list[Item]:
        """Speech of `rows` rows, different for each item and each variant."""
        if self._words:
            seeds = range(variant * count, (variant + 1) * count)
            return [Sentence(made_up_words(self._words, rows, seed)) for seed in seeds]
        length = (rows - 1) * self._stacking.shift * fbank.HOP_SAMPLES + fbank.FRAME_SAMPLES
        if self.streaming:
            length = self._stacking.end_sample(FIRST_ROW + WINDOW_ROWS - 1)
        speech = _speech()
        starts = (
            (index + variant * count) * 7919 % (len(speech) - length) for index in range(count)
        )
        clips = [speech[start : start + length] for start in starts]
        if not self.streaming:
            return [Utterance(clip) for clip in clips]
        slots = (self._stream_slots + index % SCRATCH_SLOTS for index in range(count))
        return [
            (Chunk(-1, FIRST_ROW, clip, last=True), slot)
            for clip, slot in zip(clips, slots, strict=True)
        ]


@cache
def _speech() -> Floats:
    return np.concatenate(
        [read_samples(path) for path in sorted((BUNDLED / "clips").glob("*.flac"))]
    )
