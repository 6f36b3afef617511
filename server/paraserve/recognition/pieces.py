"""What a model is given at once, and how a recording is packed into that.

Models need context, so a piece is as long as they allow. Long stretches without speech are left
out of it, and each frame keeps its place on the recording's clock.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from paraserve.audio.level import FRAME_SAMPLES, FRAME_SECONDS, Flags, quietest_frame
from paraserve.messages.arrays import Doubles, Floats, Ints
from paraserve.messages.jobs import LONGEST_SAMPLES

_LONGEST_FRAMES = LONGEST_SAMPLES // FRAME_SAMPLES
# The longest gap in the speech that stays. A short clip's speech reaches the model as it was said.
_GAP_FRAMES, _SHORT_CLIP_GAP_FRAMES = 50, 150
# Kept after and before the speech around a longer gap, since VAD is late to notice an onset.
_TAIL_FRAMES, _LEAD_FRAMES = 10, 15
_PIECE_FRAMES = 1500
_PAUSE_FRAMES = 30


@dataclass(frozen=True)
class Piece:
    """But for `samples`, its arrays have an entry for each 20 ms frame."""

    samples: Floats
    speech: Flags
    """By the VAD."""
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


class Packer:
    """For one track of a recording."""

    def __init__(self, *, short_clip: bool, at_every_pause: bool) -> None:
        """`at_every_pause` is for a model whose words have no times to tell sentences apart by."""
        self._longest_gap = _SHORT_CLIP_GAP_FRAMES if short_clip else _GAP_FRAMES
        self._longest = _LONGEST_FRAMES if short_clip else _PIECE_FRAMES
        self._at_every_pause = at_every_pause
        self._held: Piece | None = None

    def push(self, more: Piece, *, last: bool) -> Iterator[Piece]:
        if self._held:
            pairs = zip(vars(self._held).values(), vars(more).values(), strict=True)
            more = Piece(*map(np.concatenate, pairs))
        held = self._without_long_gaps(more, last)
        while cut := self._next_cut(held) or len(held) * last:
            piece, held = held[0:cut], held[cut : len(held)]
            if piece.speech.any():
                yield piece
        self._held = held

    def _without_long_gaps(self, piece: Piece, last: bool) -> Piece:
        keep = np.ones(len(piece), np.bool_)
        for start, end, length in _gaps(piece):
            if length > self._longest_gap:
                tail, lead = (
                    _TAIL_FRAMES * (start > 0),
                    _LEAD_FRAMES * (end < len(piece) or not last),
                )
                keep[start + tail : max(0, end - lead)] = False
        return piece if keep.all() else piece[keep]

    def _next_cut(self, piece: Piece) -> int:
        """In the longest gap of a full piece's second half. 0 if it is not full yet."""
        cuts = [
            (length, start + (end - start) * _TAIL_FRAMES // (_TAIL_FRAMES + _LEAD_FRAMES))
            for start, end, length in _gaps(piece)
            if start and end < len(piece)
        ]
        cuts = [(length, cut) for length, cut in cuts if cut <= self._longest]
        if self._at_every_pause and (pauses := [cut for n, cut in cuts if n >= _PAUSE_FRAMES]):
            return pauses[0]
        if len(piece) <= self._longest:
            return 0
        half = self._longest // 2
        if late := [each for each in cuts if each[1] >= half]:
            return max(late)[1]
        return half + quietest_frame(piece[half : self._longest].samples)


def _gaps(piece: Piece) -> list[tuple[int, int, int]]:
    """The start and end of each run of frames without speech, and its length in the recording."""
    starts, ends = np.flatnonzero(np.diff(piece.speech, prepend=True, append=True)).reshape(-1, 2).T
    lengths = (piece.positions[ends - 1] - piece.positions[starts]) // FRAME_SAMPLES + 1
    return [*zip(starts.tolist(), ends.tolist(), lengths.tolist(), strict=True)]
