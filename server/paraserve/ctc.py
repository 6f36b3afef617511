"""CTC decoding: the best token of each row, less repeats and blanks."""

from collections.abc import Sequence

import numpy as np

from paraserve.errors import NotFiniteError
from paraserve.jobs import Tokens, Utterance


def as_asked(
    batch: Sequence[Utterance], rows: list[Tokens], blank: int, row_seconds: float
) -> list[Tokens]:
    pairs = zip(batch, rows, strict=True)
    return [
        each if asked.every_row else collapse(each, blank, row_seconds) for asked, each in pairs
    ]


def collapse(rows: Tokens, blank: int, row_seconds: float) -> Tokens:
    if not np.isfinite(rows.scores[:, 0]).all():
        raise NotFiniteError
    best = rows.ids[:, 0]
    edges = np.flatnonzero(np.diff(best, prepend=-1, append=-1))
    spoken = best[edges[:-1]] != blank
    starts, ends = edges[:-1][spoken], edges[1:][spoken]
    marks = np.stack([starts, (starts + ends) / 2, ends], axis=1).ravel() * row_seconds
    # A token is as sure as the best of its rows; the others straddle its edges.
    spans = zip(starts, ends, strict=True)
    peaks = [start + rows.scores[start:end, 0].argmax() for start, end in spans]
    return Tokens(rows.ids[peaks], rows.scores[peaks], marks, labels=rows.labels)
