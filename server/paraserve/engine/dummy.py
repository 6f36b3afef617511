"""Batches of any shape, to check, warm up and time a model with."""

from bisect import bisect_left
from functools import cache

import numpy as np

from paraserve.audio.files import read_samples
from paraserve.messages.arrays import Floats
from paraserve.messages.description import ModelDescription, ModelKind
from paraserve.messages.frames import (
    HOP_SAMPLES,
    MEL_FRAME_SAMPLES,
    VAD_CONTEXT_SAMPLES,
    VAD_FRAME_SAMPLES,
)
from paraserve.messages.jobs import LONGEST_SAMPLES, Chunk, Sentence, Sound, Utterance
from paraserve.messages.windows import FIRST_FRAME, WINDOW_FRAMES
from paraserve.models.punctuation import dummy_words
from paraserve.models.store.folder import BUNDLED
from paraserve.runtime.padding import BUCKETS

Item = Utterance | Sentence | Sound | tuple[Chunk, int]
"""What a batch holds. A chunk comes with its stream's slot in the model's pool of state."""

SCRATCH_SLOTS = 64
"""The first slots of a pool belong to no stream, and are for dummy chunks."""


def dummy_batch(model: ModelDescription, count: int, frames: int, variant: int = 0) -> list[Item]:
    """Speech of `frames` frames, different for each item and each variant."""
    seeds = range(variant * count, (variant + 1) * count)
    if model.kind is ModelKind.PUNCTUATION:
        return [Sentence(dummy_words(model.vocabulary, frames, seed)) for seed in seeds]
    length = (frames - 1) * model.frame_rate.shift * HOP_SAMPLES + MEL_FRAME_SAMPLES
    if model.kind is ModelKind.VAD:
        length = VAD_CONTEXT_SAMPLES + frames * VAD_FRAME_SAMPLES
    elif model.kind is ModelKind.STREAMING:
        length = model.frame_rate.end_sample(FIRST_FRAME + WINDOW_FRAMES - 1)
    speech = _speech()
    clips = [speech[seed * 7919 % (len(speech) - length) :][:length] for seed in seeds]
    if model.kind is ModelKind.VAD:
        return [Sound(clip, np.ones(frames, np.float32)) for clip in clips]
    if model.kind is not ModelKind.STREAMING:
        return [Utterance(clip) for clip in clips]
    chunks = (Chunk(-1, FIRST_FRAME, clip, last=True) for clip in clips)
    return [(chunk, index % SCRATCH_SLOTS) for index, chunk in enumerate(chunks)]


def bucket_frames(model: ModelDescription) -> list[int]:
    """The lengths that a model's batches can be padded to on a GPU."""
    if model.kind is ModelKind.STREAMING:
        return [WINDOW_FRAMES]
    longest = model.frame_rate.count_frames(LONGEST_SAMPLES)
    if model.kind is ModelKind.VAD:
        longest = LONGEST_SAMPLES // VAD_FRAME_SAMPLES
    return [*BUCKETS[: bisect_left(BUCKETS, longest) + 1]]


@cache
def _speech() -> Floats:
    return np.concatenate([*map(read_samples, sorted((BUNDLED / "clips").glob("*.flac")))])
