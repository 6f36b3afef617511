"""Checks a rebuild against the original, and a lower precision against fp32, on probe speech."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np
from rapidfuzz.distance import Levenshtein, Prefix

from paraserve.errors import InferenceError
from paraserve.messages.arrays import Array, Floats
from paraserve.messages.ctc import collapse
from paraserve.messages.description import ModelDescription
from paraserve.messages.jobs import Sentence, Tokens, Utterance
from paraserve.messages.windows import Windows
from paraserve.models.family import Model, StreamingModel
from paraserve.models.rebuild.weights import MismatchError

Probe = Floats | Sentence

# Rounding gives about 1e-4, and the mildest wrong rebuild about 0.1.
STRUCTURE_TOLERANCE = 0.01
STRUCTURE_CLIPS = 3
DISAGREEMENT_LIMIT = 0.02
# Candidates within this many nats are a toss-up, which any rounding may flip.
_NEAR_TIE = 1.0
# A total weight this close to a whole number may fall on either side of it.
_NEAR_BOUNDARY = 0.15
_TIMING_TOLERANCE_SECONDS = 0.025


@dataclass(frozen=True)
class Disagreement:
    changed: int
    tokens: int

    @property
    def acceptable(self) -> bool:
        return self.changed <= DISAGREEMENT_LIMIT * self.tokens


def decode(model: Model, clip: Probe, *, every_frame: bool = False) -> Tokens:
    """Runs one clip alone. CTC models are compared frame by frame, where ties with a blank show."""
    if isinstance(clip, Sentence) or not isinstance(model, StreamingModel):
        item = (
            clip if isinstance(clip, Sentence) else Utterance(clip, True, every_frame=every_frame)
        )
        tokens: Tokens = cast(Any, model).run([item])[0]
        return tokens
    windows, pool = Windows(0, model.description.frame_rate), model.new_pool(1)
    windows.push(clip)
    return Tokens.join([model.run([chunk], pool, [0])[0] for chunk in windows.flush()])


def structure_error(original: Model, clips: Sequence[Probe], rebuilt: Sequence[Tokens]) -> float:
    """The largest difference in log-probability. Raises MismatchError if it is beyond rounding."""
    errors: list[float] = []
    for clip, ours in zip(clips, rebuilt, strict=True):
        if 0 < abs(ours.weight - round(ours.weight)) < 1e-3 or not len(ours.ids):
            continue  # The original's two token counts may disagree here, or it may throw.
        try:
            theirs = decode(original, clip, every_frame=True)
        except InferenceError as error:
            raise MismatchError(f"the original cannot be compared with ({error})") from error
        errors.append(_difference(ours, theirs))
        if len(errors) == STRUCTURE_CLIPS:
            break
    if not errors:
        raise MismatchError("the rebuilt graphs give no tokens on the probe speech")
    return max(errors)


def disagreement(
    exact: Sequence[Tokens], rounded: Sequence[Tokens], description: ModelDescription
) -> Disagreement:
    """Takes a CTC model's results frame by frame."""
    blank = description.ctc_blank
    count = _count_changes if blank is None else partial(_count_ctc_changes, blank=blank)
    changed = sum(
        count(one, other) if np.isfinite(other.scores).all() else len(one.ids)
        for one, other in zip(exact, rounded, strict=True)
    )
    spoken = (each if blank is None else collapse(each, blank, 1) for each in exact)
    return Disagreement(changed, sum(len(each.ids) for each in spoken))


def until_they_part(one: Tokens, other: Tokens) -> tuple[Tokens, Tokens]:
    """Cuts a transducer's results where a near-tie parts them: all that follows depends on it."""
    same = Prefix.similarity(one.ids[:, 0].tolist(), other.ids[:, 0].tolist())
    if any(_ties(each)[0][same : same + 1, 1].any() for each in (one, other)):
        return one.split(same)[0], other.split(same)[0]
    return one, other


def _difference(ours: Tokens, theirs: Tokens) -> float:
    if len(ours.ids) != len(theirs.ids):
        raise MismatchError(
            f"the rebuilt graphs give {len(ours.ids)} tokens where the original gives"
            f" {len(theirs.ids)}"
        )
    error = float(np.abs(ours.scores - theirs.scores).max())
    clear = theirs.scores[:, 0] - theirs.scores[:, 1] > 2 * STRUCTURE_TOLERANCE
    if not error <= STRUCTURE_TOLERANCE or (ours.ids[clear, 0] != theirs.ids[clear, 0]).any():
        raise MismatchError(f"log-probabilities differ from the original's by {error:.2g}")
    if (
        len(theirs.token_times)
        and np.abs(ours.token_times - theirs.token_times).max() > _TIMING_TOLERANCE_SECONDS
    ):
        raise MismatchError("token times differ from the original's")
    return error


def _ties(exact: Tokens) -> tuple[Array, Array]:
    """Which candidates tie with the best, and where all do, so that unreported ones may too."""
    tied = exact.scores >= exact.scores[:, :1] - _NEAR_TIE
    return tied, tied[:, -1]


def _count_ctc_changes(exact: Tokens, rounded: Tokens, blank: int) -> int:
    """Counts changes to the text: a token that moves by a frame is none."""
    tied, undecided = _ties(exact)
    forgiven = undecided | (tied & (exact.ids == rounded.ids[:, :1])).any(axis=1)
    settled = replace(rounded, ids=np.where(forgiven[:, None], exact.ids, rounded.ids))
    best, *others = (
        collapse(each, blank, 1).ids[:, 0].tolist() for each in (exact, rounded, settled)
    )
    return min(int(Levenshtein.distance(best, other)) for other in others)


def _count_changes(exact: Tokens, rounded: Tokens) -> int:
    tied, undecided = _ties(exact)
    best, other = exact.ids[:, 0].tolist(), rounded.ids[:, 0].tolist()

    def substitutions(start: int, replacements: list[int]) -> int:
        return sum(
            not undecided[index] and token not in exact.ids[index, tied[index]]
            for index, token in zip(range(start, len(best)), replacements, strict=False)
        )

    at_boundary = abs(exact.weight - round(exact.weight)) < _NEAR_BOUNDARY
    surplus = abs(len(best) - len(other))
    in_place = substitutions(0, other) + max(0, surplus - at_boundary)
    edits = Levenshtein.opcodes(best, other).as_list()
    aligned = sum(
        substitutions(start, other[first:last][: end - start]) + abs(end - start - last + first)
        for _, start, end, first, last in edits
    )
    return min(in_place, aligned)
