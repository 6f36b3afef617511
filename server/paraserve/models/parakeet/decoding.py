"""The transducer's decoding loop. Every step takes all of a batch's hypotheses at once.

An utterance has one hypothesis, which takes the best token. With hotwords or languages it has a
beam of them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from paraserve.errors import NotFiniteError
from paraserve.messages.arrays import Array, Floats, Ints
from paraserve.messages.jobs import CANDIDATES, Tokens
from paraserve.models.parakeet.beam import WAIT, Beam
from paraserve.models.parakeet.front_end import FRAME_RATE
from paraserve.models.parakeet.step import NO_TOKEN
from paraserve.runtime.session import GraphRunner, Resident

# A token of duration 0 stays on its frame, so without a limit the loop need never end.
MAX_TOKENS_PER_FRAME = 10


class _Step(NamedTuple):
    """What each hypothesis did. The candidates are its parent's, with its choice first."""

    parents: Ints
    emitted: Array
    ids: Ints
    scores: Floats
    frames: Ints
    next_frames: Ints


@dataclass(frozen=True)
class Decoder:
    step: GraphRunner
    blank: int
    durations: Ints

    def decode(
        self,
        start: Mapping[str, Resident],
        lengths: Ints,
        padded_frames: int,
        beams: Sequence[Beam | None],
    ) -> list[Tokens]:
        """`start` is from the encoder. The other arguments have an entry for each utterance."""
        widths = count_hypotheses(beams)
        firsts, owners = np.cumsum(widths) - widths, np.repeat(np.arange(len(beams)), widths)
        spans = [(b, slice(n, n + b.width)) for b, n in zip(beams, firsts, strict=True) if b]
        ends, offsets = lengths[owners], owners * padded_frames
        parents, tokens = np.arange(len(owners)), np.full(len(owners), self.blank)
        frames, tokens_here = np.zeros_like(parents), np.zeros_like(parents)
        steps = []
        while (frames < ends).any():
            orders = np.stack([parents, tokens, offsets + np.minimum(frames, ends - 1)], 1)
            ids, scores, durations = self._run(start, orders)
            must_move = (ids == self.blank) | (tokens_here[:, None] + 1 >= MAX_TOKENS_PER_FRAME)
            reached = frames[:, None] + np.maximum(durations[:, None], must_move)

            parents, columns = np.arange(len(owners)), np.where(frames < ends, 0, WAIT)
            for beam, span in spans:
                if (columns[span] != WAIT).any():
                    chosen = beam.choose(frames[span], ids[span], scores[span], reached[span])
                    parents[span], columns[span] = chosen[0] + span.start, chosen[1]

            order = parents[:, None], _choice_first(columns)
            ids, scores, frames = ids[order], scores[order], frames[parents]
            emitted = (columns != WAIT) & (ids[:, 0] != self.blank)
            next_frames = np.where(columns == WAIT, frames, reached[parents, columns])
            steps.append(_Step(parents, emitted, ids, scores, frames, next_frames))
            tokens_here = np.where(next_frames > frames, 0, tokens_here[parents] + emitted)
            tokens, frames = np.where(emitted, ids[:, 0], NO_TOKEN), next_frames
        return _trace(steps, firsts + [beam.best() if beam else 0 for beam in beams], lengths)

    def _run(self, start: Mapping[str, Resident], orders: Ints) -> tuple[Ints, Floats, Ints]:
        outputs, _ = self.step.run({**start, "orders": orders}, into={"new_state": start["state"]})
        ids, scores = outputs["ids"], outputs["scores"]
        if not np.isfinite(scores[:, 0]).all():
            raise NotFiniteError
        return ids, scores, self.durations[outputs["durations"].argmax(axis=1)]


def count_hypotheses(beams: Sequence[Beam | None]) -> Ints:
    return np.array([beam.width if beam else 1 for beam in beams])


def _choice_first(columns: Ints) -> Ints:
    others = np.arange(CANDIDATES - 1)
    return np.column_stack([columns, others + (others >= columns[:, None])])


def _trace(steps: Sequence[_Step], winners: Ints, lengths: Ints) -> list[Tokens]:
    """Follows each winner back through its parents."""
    path = [winners]
    for step in steps[:0:-1]:
        path.append(step.parents[path[-1]])
    taken = np.arange(len(steps)), np.stack(path[::-1], axis=1)
    _, emitted, ids, scores, frames, next_frames = (
        np.stack(field)[taken] for field in zip(*steps, strict=True)
    )
    ends = np.minimum(next_frames, lengths[:, None])
    token_times = np.stack([frames, (frames + ends) / 2, ends], axis=2) * FRAME_RATE.frame_seconds
    return [
        Tokens(ids[item, kept], scores[item, kept], token_times[item, kept].ravel())
        for item, kept in enumerate(emitted)
    ]
