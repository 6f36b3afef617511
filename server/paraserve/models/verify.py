"""Checks a rebuild against the original, and a lower precision against fp32, on probe speech."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

import numpy as np

from paraserve.arrays import Floats
from paraserve.errors import InferenceError
from paraserve.jobs import Tokens, Utterance
from paraserve.models.export import MismatchError
from paraserve.models.family import Model, StreamingModel
from paraserve.windows import Windows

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


def hear(model: Model, clip: Floats) -> Tokens:
    """Runs one clip alone through either kind of model."""
    if not isinstance(model, StreamingModel):
        return model.run([Utterance(clip, word_times=True)])[0]
    windows, pool = Windows(0, model.traits.stacking), model.new_pool(1)
    windows.push(clip)
    return Tokens.join([model.run([chunk], pool, [0])[0] for chunk in windows.flush()])


def structure_error(original: Model, clips: Sequence[Floats], rebuilt: Sequence[Tokens]) -> float:
    """The largest difference in log-probability. Raises MismatchError if it is beyond rounding."""
    errors: list[float] = []
    for clip, ours in zip(clips, rebuilt, strict=True):
        if abs(ours.weight - round(ours.weight)) < 1e-3 or not len(ours.ids):
            continue  # The original's two token counts may disagree here, or it may throw.
        try:
            theirs = hear(original, clip)
        except InferenceError as error:
            raise MismatchError(f"the original cannot be compared with ({error})") from error
        errors.append(_difference(ours, theirs))
        if len(errors) == STRUCTURE_CLIPS:
            break
    if not errors:
        raise MismatchError("the rebuilt graphs give no tokens on the probe speech")
    return max(errors)


def disagreement(exact: Sequence[Tokens], rounded: Sequence[Tokens]) -> Disagreement:
    changed = sum(map(_count_changes, exact, rounded))
    return Disagreement(changed, sum(len(tokens.ids) for tokens in exact))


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
    if len(theirs.marks) and np.abs(ours.marks - theirs.marks).max() > _TIMING_TOLERANCE_SECONDS:
        raise MismatchError("token times differ from the original's")
    return error


def _count_changes(exact: Tokens, rounded: Tokens) -> int:
    if not np.isfinite(rounded.scores).all():
        return max(len(exact.ids), len(rounded.ids))
    tied = exact.scores >= exact.scores[:, :1] - _NEAR_TIE
    # Where even the last candidate is tied, others that were not reported may be too.
    undecided = tied[:, -1]
    best, heard = exact.ids[:, 0].tolist(), rounded.ids[:, 0].tolist()

    def substitutions(start: int, replacements: list[int]) -> int:
        return sum(
            not undecided[index] and token not in exact.ids[index, tied[index]]
            for index, token in zip(range(start, len(best)), replacements, strict=False)
        )

    at_boundary = abs(exact.weight - round(exact.weight)) < _NEAR_BOUNDARY
    surplus = abs(len(best) - len(heard))
    in_place = substitutions(0, heard) + max(0, surplus - at_boundary)
    edits = SequenceMatcher(None, best, heard, autojunk=False).get_opcodes()
    aligned = sum(
        substitutions(start, heard[first:last][: end - start]) + abs(end - start - last + first)
        for _, start, end, first, last in edits
    )
    return min(in_place, aligned)
