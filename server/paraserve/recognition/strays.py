"""Finds strays: bursts of sound in the audio that the VAD kept from the model.

The VAD misses some speech, such as whispers and high voices. So each stray ends as text or as a
warning.
"""

import numpy as np

from paraserve.audio.bursts import MARGIN_FRAMES, PAUSE_FRAMES, SHORTEST_FRAMES
from paraserve.audio.level import FRAME_SAMPLES, LevelDetector, quietest_frame
from paraserve.messages.arrays import Floats
from paraserve.recognition.pieces import Piece

_MAX_FRAMES = 500


class Strays:
    """For one track. How its audio is divided among calls does not change the result."""

    def __init__(self) -> None:
        self._held: Piece | None = None

    def push(self, more: Piece) -> list[Piece]:
        """Takes audio that was left out, with no gap in it. Gives the strays that have ended."""
        if not len(more):
            return []
        found = []
        if self._held and self._held.positions[-1] + FRAME_SAMPLES != more.positions[0]:
            found = self.flush()
        held = _from_first_sound(self._held + more if self._held else more)
        while cut := _next_cut(held):
            found += _up_to_last_sound(held[0:cut])
            held = _from_first_sound(held[cut : len(held)])
        self._held = held
        return found

    def flush(self) -> list[Piece]:
        """For when speech or the end of the audio follows."""
        held, self._held = self._held, None
        return _up_to_last_sound(held) if held else []

    @property
    def holds_sound(self) -> bool:
        return bool(self._held and self._held.sound.any())

    def starts_before(self, position: int) -> bool:
        """Whether it holds audio from before then."""
        return bool(self._held and self._held.positions[0] < position)


class LiveStrays:
    """For one track of a live stream, where sound is judged from the past alone."""

    def __init__(self) -> None:
        self._strays = Strays()
        self._level = LevelDetector()
        # Silence goes first, so that sound which is there from the first sample stands out.
        self._level.skip(np.zeros(FRAME_SAMPLES, np.float32))

    def push(self, start: int, skipped: Floats, *, last: bool) -> list[Piece]:
        """Takes audio that is in no sentence. It is the `last` if a sentence or a cut follows."""
        samples = _whole_frames(skipped)
        stands_out, loud = self._level.push(samples)
        positions = start + np.arange(len(loud)) * FRAME_SAMPLES
        no_speech = np.zeros(len(loud), np.float32)
        found = self._strays.push(Piece(samples, no_speech, stands_out & loud, positions))
        return found + self._strays.flush() if last else found

    @property
    def holds_sound(self) -> bool:
        """Whether a stray may be about to end."""
        return self._strays.holds_sound

    def follow(self, sentence: Floats) -> None:
        """Takes a sentence's samples, so that its echo does not count as a stray."""
        self._level.skip(_whole_frames(sentence))


def _whole_frames(samples: Floats) -> Floats:
    return samples[: len(samples) - len(samples) % FRAME_SAMPLES]


def _from_first_sound(piece: Piece) -> Piece:
    first = int(piece.sound.argmax()) if piece.sound.any() else len(piece)
    return piece[max(0, first - MARGIN_FRAMES) : len(piece)]


def _up_to_last_sound(piece: Piece) -> list[Piece]:
    """Empty if it holds only a click."""
    active = np.flatnonzero(piece.sound)
    if len(active) < SHORTEST_FRAMES:
        return []
    return [piece[0 : int(active[-1]) + 1 + MARGIN_FRAMES]]


def _next_cut(piece: Piece) -> int:
    """In the first pause, or else where a full piece is quietest. 0 if the sound may go on."""
    seen = min(len(piece), _MAX_FRAMES)
    active = np.flatnonzero(piece.sound[:seen])
    if not len(active):
        return 0
    before_pauses = active[np.diff(active, append=seen) > PAUSE_FRAMES]
    if len(before_pauses):
        return int(before_pauses[0]) + 1 + MARGIN_FRAMES
    if seen < _MAX_FRAMES:
        return 0
    half = seen // 2
    return half + quietest_frame(piece[half:seen].samples)
