"""Packs a recording into pieces.

Models need context, so a piece is as long as they allow. Long stretches without speech are left
out of it, and are searched for strays.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from paraserve.audio.level import FRAME_SAMPLES, Flags, quietest_frame
from paraserve.messages.arrays import SAMPLE_RATE, Ints
from paraserve.messages.description import ModelDescription
from paraserve.messages.jobs import LONGEST_SAMPLES
from paraserve.recognition.pieces import Piece
from paraserve.recognition.strays import Strays
from paraserve.recognition.tuning import TUNING, to_vad_frames

_GAP_FRAMES = to_vad_frames(TUNING.max_gap_ms)
_SHORT_CLIP_GAP_FRAMES = to_vad_frames(TUNING.max_short_clip_gap_ms)
_TAIL_FRAMES = to_vad_frames(TUNING.gap_tail_ms)
_LEAD_FRAMES = to_vad_frames(TUNING.gap_lead_ms)
_LAG_FRAMES = to_vad_frames(TUNING.pause_lag_ms)
_BORDER = np.ones(1, np.bool_)


class _Gap(NamedTuple):
    """Frames of a piece that hold no speech."""

    length: int
    """In the recording, with what has been left out."""
    start: int
    end: int


class Packer:
    """For one track of a recording."""

    def __init__(self, model: ModelDescription, *, short_clip: bool) -> None:
        self._longest_gap = _SHORT_CLIP_GAP_FRAMES if short_clip else _GAP_FRAMES
        longest = LONGEST_SAMPLES if short_clip else model.piece_seconds * SAMPLE_RATE
        self._longest = longest // FRAME_SAMPLES
        # Without word times, only pieces can put turns and strays in order.
        self._several_turns = model.word_times and (short_clip or model.takes_several_turns)
        self._held: Piece | None = None
        self._strays = Strays()

    @property
    def held_from_seconds(self) -> float:
        """Where the speech starts that is still to be given out. A stray can overtake it."""
        if self._held and self._held.speech.any():
            return int(self._held.positions[0]) / SAMPLE_RATE
        return math.inf

    def push(self, more: Piece, *, last: bool) -> Iterator[Piece]:
        """Gives pieces of speech, and strays, which are those with none."""
        if self._held:
            more = self._held + more
        keep = self._frames_to_keep(more, last)
        self._held = held = more if keep.all() else more[keep]
        for start, end in _runs_without(keep).tolist():
            yield from self._strays.push(more[start:end])
        spoken = held.positions[held.speech > 0]
        if len(spoken) and self._strays.starts_before(spoken[-1]):
            yield from self._strays.flush()
        while True:
            cut = self._next_cut(held)
            if not cut and last:
                cut = len(held)
            if not cut:
                break
            piece, held = held[0:cut], held[cut : len(held)]
            self._held = held
            yield from [piece] if piece.speech.any() else self._strays.push(piece)
        if last:
            yield from self._strays.flush()

    def _frames_to_keep(self, piece: Piece, last: bool) -> Flags:
        keep = np.ones(len(piece), np.bool_)
        for length, start, end in _gaps(piece):
            # Sound may be speech that the VAD lost, which the model hears best in its context.
            audible = 2 * piece.sound[start:end].sum() > length
            if length > (_SHORT_CLIP_GAP_FRAMES if audible else self._longest_gap):
                tail, lead = (
                    _TAIL_FRAMES * (start > 0),
                    _LEAD_FRAMES * (end < len(piece) or not last),
                )
                keep[start + tail : max(0, end - lead)] = False
        return keep

    def _next_cut(self, piece: Piece) -> int:
        """In the longest gap of a full piece's second half. 0 if it is not full yet."""
        if self._several_turns and len(piece) <= self._longest:
            return 0
        gaps = [
            each
            for each in _gaps(piece)
            if each.start and each.end < min(len(piece), self._longest)
        ]
        if not self._several_turns and (long := [g for g in gaps if g.length > _GAP_FRAMES]):
            return _cut_in(piece, long[0])
        if len(piece) <= self._longest:
            return 0
        half = self._longest // 2
        late = [each for each in gaps if each.start >= half] or [_Gap(0, half, self._longest)]
        return _cut_in(piece, max(late))


def _cut_in(piece: Piece, gap: _Gap) -> int:
    if gap.length > _GAP_FRAMES:
        return gap.start + _TAIL_FRAMES
    # VAD lags, so the true pause may be over by the time that it reports one.
    first = gap.start - _LAG_FRAMES
    return first + quietest_frame(piece[first : gap.end].samples)


def _gaps(piece: Piece) -> list[_Gap]:
    starts, ends = _runs_without(piece.speech > 0).T
    lengths = (piece.positions[ends - 1] - piece.positions[starts]) // FRAME_SAMPLES + 1
    return [*map(_Gap, lengths.tolist(), starts.tolist(), ends.tolist())]


def _runs_without(flags: Flags) -> Ints:
    bordered = np.concatenate([_BORDER, flags, _BORDER])
    return np.flatnonzero(bordered[1:] != bordered[:-1]).reshape(-1, 2)
