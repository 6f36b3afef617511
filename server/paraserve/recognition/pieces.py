"""What a model is given at once, and how a recording is packed into that.

Models need context, so a piece is as long as they allow. Long stretches without speech are left
out of it, and each frame keeps its place on the recording's clock.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from paraserve.audio.level import FRAME_SAMPLES, FRAME_SECONDS, Flags, quietest_frame
from paraserve.messages.arrays import SAMPLE_RATE, Doubles, Floats, Ints
from paraserve.messages.description import ModelDescription
from paraserve.messages.jobs import LONGEST_SAMPLES

# The longest gap in the speech that stays. A short clip's speech reaches the model as it was said.
_GAP_FRAMES, _SHORT_CLIP_GAP_FRAMES = 50, 150
# Kept after and before the speech around a longer gap, since VAD is late to notice an onset.
_TAIL_FRAMES, _LEAD_FRAMES = 15, 20
_LAG_FRAMES = 10
_BORDER = np.ones(1, np.bool_)


@dataclass(frozen=True)
class Piece:
    """But for `samples`, its arrays have an entry for each 20 ms frame."""

    samples: Floats
    speech: Floats
    """The VAD's probability, or 0 where it found none."""
    sound: Flags
    """By the level detector, which has the sharper edges."""
    positions: Ints
    """Each frame's first sample, counted from the start of the audio."""

    def __getitem__(self, frames: slice | Flags) -> Self:
        if isinstance(frames, slice):
            samples = self.samples[frames.start * FRAME_SAMPLES : frames.stop * FRAME_SAMPLES]
        else:
            samples = self.samples[frames.repeat(FRAME_SAMPLES)[: len(self.samples)]]
        return type(self)(samples, self.speech[frames], self.sound[frames], self.positions[frames])

    def __len__(self) -> int:
        return len(self.speech)

    def on_the_clock(self, starts: Doubles, ends: Doubles) -> tuple[Doubles, Doubles]:
        """Maps spans of seconds in the piece. None reaches across audio that was left out."""
        firsts = np.append(0, np.flatnonzero(np.diff(self.positions) != FRAME_SAMPLES) + 1)
        edges = np.append(firsts * FRAME_SECONDS, len(self.samples) / FRAME_SAMPLES * FRAME_SECONDS)
        part = np.searchsorted(edges[1:-1], (starts + ends) / 2, "right")
        shifts = self.positions[firsts][part] / FRAME_SAMPLES * FRAME_SECONDS - edges[part]
        starts, ends = (each.clip(edges[part], edges[part + 1]) + shifts for each in (starts, ends))
        return starts, ends


class _Gap(NamedTuple):
    """Frames of a piece that hold no speech."""

    length: int
    """In the recording, with what has been left out."""
    start: int
    end: int


class Packer:
    """For one track of a recording."""

    def __init__(self, model: ModelDescription, *, short_clip: bool, in_a_dialogue: bool) -> None:
        self._longest_gap = _SHORT_CLIP_GAP_FRAMES if short_clip else _GAP_FRAMES
        longest = LONGEST_SAMPLES if short_clip else model.piece_seconds * SAMPLE_RATE
        self._longest = longest // FRAME_SAMPLES
        # Without word times, only pieces can tell the turns apart.
        if short_clip:
            self._several_turns = model.word_times or not in_a_dialogue
        else:
            self._several_turns = model.word_times and model.takes_several_turns
        self._held: Piece | None = None
        self._history: list[Flags] = []

    def push(self, more: Piece, *, last: bool) -> Iterator[Piece]:
        self._history.append(np.array([more.speech > 0, more.sound]))
        if self._held:
            pairs = zip(vars(self._held).values(), vars(more).values(), strict=True)
            more = Piece(*map(np.concatenate, pairs))
        held = self._without_long_gaps(more, last)
        while cut := self._next_cut(held) or len(held) * last:
            piece, held = held[0:cut], held[cut : len(held)]
            if piece.speech.any():
                yield piece
        self._held = held

    def other_sound(self) -> Iterator[tuple[float, float]]:
        """The seconds at which each long stretch of sound without speech starts and ends."""
        speech, sound = np.concatenate(self._history, axis=1)
        for start, end in _runs_without(speech).tolist():
            if is_long_sound(int(sound[start:end].sum()), end - start):
                yield start * FRAME_SECONDS, end * FRAME_SECONDS

    def _without_long_gaps(self, piece: Piece, last: bool) -> Piece:
        keep = np.ones(len(piece), np.bool_)
        for length, start, end in _gaps(piece):
            # Sound may be speech that the VAD lost, so only enough of it for a warning is left out.
            audible = 2 * piece.sound[start:end].sum() > length
            if length > (_SHORT_CLIP_GAP_FRAMES if audible else self._longest_gap):
                tail, lead = (
                    _TAIL_FRAMES * (start > 0),
                    _LEAD_FRAMES * (end < len(piece) or not last),
                )
                keep[start + tail : max(0, end - lead)] = False
        return piece if keep.all() else piece[keep]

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


def is_long_sound(sound_frames: int, frames: int) -> bool:
    """Whether a caller should be told that this stretch was not taken for speech."""
    return sound_frames > max(_SHORT_CLIP_GAP_FRAMES, frames / 2)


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


def _runs_without(speech: Flags) -> Ints:
    bordered = np.concatenate([_BORDER, speech, _BORDER])
    return np.flatnonzero(bordered[1:] != bordered[:-1]).reshape(-1, 2)
