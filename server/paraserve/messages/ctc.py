"""CTC decoding: the best token of each frame, less repeats and blanks."""

from collections.abc import Sequence

import numpy as np

from paraserve.errors import NotFiniteError
from paraserve.messages.jobs import Tokens, Utterance


def as_asked(
    batch: Sequence[Utterance], frames: list[Tokens], blank: int, frame_seconds: float
) -> list[Tokens]:
    pairs = zip(batch, frames, strict=True)
    return [
        each if asked.every_frame else collapse(each, blank, frame_seconds) for asked, each in pairs
    ]


def collapse(frames: Tokens, blank: int, frame_seconds: float) -> Tokens:
    if not np.isfinite(frames.scores[:, 0]).all():
        raise NotFiniteError
    best = frames.ids[:, 0]
    edges = np.flatnonzero(np.diff(best, prepend=-1, append=-1))
    spoken = best[edges[:-1]] != blank
    starts, ends = edges[:-1][spoken], edges[1:][spoken]
    token_times = np.stack([starts, (starts + ends) / 2, ends], axis=1).ravel() * frame_seconds
    # A token is as sure as the best of its frames; the others straddle its edges.
    spans = zip(starts, ends, strict=True)
    peaks = [start + frames.scores[start:end, 0].argmax() for start, end in spans]
    return Tokens(frames.ids[peaks], frames.scores[peaks], token_times, labels=frames.labels)
