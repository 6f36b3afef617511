"""What a model is given at once. Each frame keeps its place on the audio's clock."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from paraserve.audio.level import FRAME_SAMPLES, FRAME_SECONDS, Flags
from paraserve.messages.arrays import SAMPLE_RATE, Doubles, Floats, Ints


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

    def __add__(self, later: Self) -> Self:
        pairs = zip(vars(self).values(), vars(later).values(), strict=True)
        return type(self)(*map(np.concatenate, pairs))

    def __len__(self) -> int:
        return len(self.speech)

    def seconds(self, frames: slice) -> tuple[float, float]:
        """Where those frames start and end on the audio's clock."""
        part = self[frames]
        last_samples = len(part.samples) - (len(part) - 1) * FRAME_SAMPLES
        start, end = int(part.positions[0]), int(part.positions[-1]) + last_samples
        return start / SAMPLE_RATE, end / SAMPLE_RATE

    def on_the_clock(self, starts: Doubles, ends: Doubles) -> tuple[Doubles, Doubles]:
        """Maps spans of seconds in the piece. None reaches across audio that was left out."""
        firsts = np.append(0, np.flatnonzero(np.diff(self.positions) != FRAME_SAMPLES) + 1)
        edges = np.append(firsts * FRAME_SECONDS, len(self.samples) / FRAME_SAMPLES * FRAME_SECONDS)
        part = np.searchsorted(edges[1:-1], (starts + ends) / 2, "right")
        shifts = self.positions[firsts][part] / FRAME_SAMPLES * FRAME_SECONDS - edges[part]
        starts, ends = (each.clip(edges[part], edges[part + 1]) + shifts for each in (starts, ends))
        return starts, ends
