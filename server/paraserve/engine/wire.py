"""Work and outcomes as they cross the channel.

Those that live streams make by the thousand go as plain tuples. To pickle an object, or an array,
takes longer than a GPU takes to compute it.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from paraserve.messages.arrays import Floats
from paraserve.messages.jobs import (
    CANDIDATES,
    Chunk,
    Outcome,
    Sentence,
    Sound,
    SpeechProbabilities,
    Tokens,
    Utterance,
    Work,
)

_CHUNK, _SOUND, _UTTERANCE, _SENTENCE = range(4)
_NO_SAMPLES: Floats = np.empty(0, np.float32)


def pack_work(work: Work) -> tuple[list[Floats], tuple[Any, ...]]:
    """The arrays for the table, and the rest."""
    if isinstance(work, Chunk):
        return [work.samples], (_CHUNK, work.stream, work.first_frame, work.last)
    if isinstance(work, Sound):
        state = _NO_SAMPLES if work.state is None else work.state
        return [work.samples, work.gains, state], (_SOUND, len(work.samples), len(work.gains))
    if isinstance(work, Utterance):
        return [work.samples], (_UTTERANCE, replace(work, samples=_NO_SAMPLES))
    return [], (_SENTENCE, work.words)


def unpack_work(floats: Floats, packed: tuple[Any, ...]) -> Work:
    if (kind := packed[0]) == _CHUNK:
        return Chunk(packed[1], packed[2], floats, packed[3])
    if kind == _SOUND:
        state = floats[(end := packed[1] + packed[2]) :]
        return Sound(floats[: packed[1]], floats[packed[1] : end], state if len(state) else None)
    return replace(packed[1], samples=floats) if kind == _UTTERANCE else Sentence(packed[1])


def pack_outcome(outcome: Outcome | None) -> Any:
    if isinstance(outcome, SpeechProbabilities):
        return outcome.by_frame.tobytes(), outcome.state.tobytes()
    if not isinstance(outcome, Tokens):
        return outcome
    return (
        np.asarray(outcome.ids, np.int64).tobytes(),
        np.asarray(outcome.scores, np.float32).tobytes(),
        np.asarray(outcome.token_times, np.float64).tobytes(),
        float(outcome.weight),
        None if outcome.labels is Tokens.labels else outcome.labels,
    )


def unpack_outcome(packed: Any) -> Any:
    if not isinstance(packed, tuple):
        return packed
    if len(packed) == 2:
        return SpeechProbabilities(*(np.frombuffer(each, np.float32) for each in packed))
    ids, scores, times, weight, labels = packed
    return Tokens(
        np.frombuffer(ids, np.int64).reshape(-1, CANDIDATES),
        np.frombuffer(scores, np.float32).reshape(-1, CANDIDATES),
        np.frombuffer(times),
        weight,
        labels or Tokens.labels,
    )
