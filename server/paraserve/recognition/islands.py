"""Separates speech from music and other sounds that pass for it, by where the model heard tokens.

Such sounds harm the words around them and draw stray ones, so the speech is heard again alone.
"""

import asyncio
from dataclasses import dataclass, replace

import numpy as np

from paraserve.audio.activity import FRAME_SECONDS
from paraserve.messages.arrays import Array, Floats
from paraserve.messages.jobs import TIMES_A_TOKEN, Priority, Tokens
from paraserve.recognition.model_client import ModelClient
from paraserve.recognition.postprocessor import Postprocessor
from paraserve.recognition.segments import Speech
from paraserve.text.words import spoken_tokens
from paraserve.types import Segment

_APART_SECONDS = 0.7
CLOSE_SECONDS = 0.3
"""A stray word may lie as close as this to a real one."""
_LONGEST_STRAY_SECONDS = 1.7
# Kept around an island, since tokens mark less than the whole of a word.
_SHORE_SECONDS = 0.35
# Less sound than this in a gap is only breath, or a drawn-out word.
_OTHER_SOUND_SECONDS = 0.6
_SHORT_SECONDS, _DOUBTFUL = 0.6, 0.75
# A doubtful island is a stray if this much other sound lies within this reach.
_STRAY_SOUND_SECONDS, _STRAY_REACH_SECONDS = 0.3, 0.85


@dataclass(frozen=True)
class Island:
    """A group of tokens with none close before or after."""

    start_seconds: float
    end_seconds: float
    probabilities: Floats

    @property
    def short(self) -> bool:
        return self.end_seconds - self.start_seconds < _SHORT_SECONDS

    @property
    def confidence(self) -> float:
        return float(self.probabilities.mean())

    @property
    def doubtful(self) -> bool:
        return self.short and self.probabilities.min() < _DOUBTFUL

    def frames(self, margin_seconds: float) -> slice:
        first, last = self.start_seconds - margin_seconds, self.end_seconds + margin_seconds
        return slice(max(0, round(first / FRAME_SECONDS)), round(last / FRAME_SECONDS))


def find_islands(
    tokens: Tokens, model: ModelClient, apart_seconds: float = _APART_SECONDS
) -> list[Island]:
    spoken = spoken_tokens(model.spell(tokens))
    if not spoken:
        return []
    middles = tokens.token_times[1::TIMES_A_TOKEN][spoken]
    breaks = np.flatnonzero(np.diff(middles) > apart_seconds) + 1
    groups = zip(np.split(middles, breaks), np.split(tokens.scores[spoken, 0], breaks), strict=True)
    return [Island(times[0], times[-1], np.exp(scores)) for times, scores in groups]


async def recognize_speech(
    speech: Speech, postprocessor: Postprocessor, priority: Priority
) -> list[Segment]:
    """The piece as one segment, or if it also holds other sound, the speech around that."""
    model, config = postprocessor.route.finals, postprocessor.route.config
    timed = replace(config, word_times=model.description.word_times)
    tokens = await postprocessor.decode(speech, priority, timed)
    islands = find_islands(tokens, model) if timed.word_times else []
    if islands and speech.piece.amid_sound:
        groups = find_islands(tokens, model, CLOSE_SECONDS)
        if (first := next(filter(_is_speech, groups), None)) is None:
            return []
        if first is not groups[0]:
            rest = speech.part(slice(first.frames(_SHORE_SECONDS).start, len(speech.activity)))
            return (
                await recognize_speech(rest, postprocessor, priority) if rest.activity.any() else []
            )
    other_sound = speech.activity * FRAME_SECONDS
    for island in islands:
        other_sound[island.frames(_SHORE_SECONDS)] = 0
    spans = _clear_of(other_sound, islands) if islands else []
    if not islands or spans == [slice(0, len(other_sound))]:
        return [await postprocessor.segment(speech, tokens, priority)]
    parts = (speech.part(span) for span in spans if speech.activity[span].any())
    return await asyncio.gather(*(postprocessor.recognize(part, priority) for part in parts))


def _is_speech(island: Island) -> bool:
    """For an island in sound that has already gone on without words."""
    seconds = island.end_seconds - island.start_seconds
    return seconds > _LONGEST_STRAY_SECONDS or island.confidence >= _DOUBTFUL


def _clear_of(other_sound: Array, islands: list[Island]) -> list[slice]:
    """The frames to hear. Context helps, so only the gaps that hold other sound are left out."""
    spans, start, covered = [], 0, 0
    for island in islands:
        around = other_sound[island.frames(_STRAY_REACH_SECONDS)].sum()
        if island.doubtful and around >= _STRAY_SOUND_SECONDS:
            continue
        frames = island.frames(_SHORE_SECONDS)
        if other_sound[covered : frames.start].sum() >= _OTHER_SOUND_SECONDS:
            spans += [slice(start, covered)] if covered else []
            start = frames.start
        covered = frames.stop
    if other_sound[covered:].sum() < _OTHER_SOUND_SECONDS:
        covered = len(other_sound)
    return [*spans, slice(start, covered)] if covered else []
