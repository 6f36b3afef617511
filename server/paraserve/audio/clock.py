"""Keeps decoded audio on its file's own clock, as a player shows it."""

from paraserve.audio.warnings import Warnings

# Timestamps are rounded, and a recorder's jitter. Smaller gaps add up until they count.
_GAP_SECONDS = 0.1
# Stated lengths include codecs' padding.
_CUT_OFF_SECONDS = 0.3


class Clock:
    def __init__(self, origin: float | None, warnings: Warnings, longest_gap: float) -> None:
        """`origin` is the timestamp of the file's start; None for that of its first frame."""
        self.seconds = 0.0
        """The audio so far, with its gaps."""
        self._origin = origin
        self._warnings = warnings
        self._longest_gap = longest_gap

    def place(self, timestamp: float | None, seconds: float, *, after_damage: bool) -> float:
        """Takes the next frame, and gives the seconds of silence that must go before it."""
        gap, start = 0.0, self.seconds
        if timestamp is not None:
            if self._origin is None:
                self._origin = timestamp
            gap = timestamp - self._origin - start
        if not -_GAP_SECONDS < gap <= self._longest_gap and timestamp is not None:
            self._origin, gap = timestamp - start, 0  # Files joined end to end each have their own.
        elif gap < (0 if after_damage else _GAP_SECONDS):
            gap = 0
        if after_damage or (gap and start):
            self._warnings.add("damaged" if after_damage else "missing", start, start + gap)
        self.seconds += gap + seconds
        return gap

    def append(self, lost_seconds: float, seconds: float, *, after_damage: bool) -> float:
        """As `place`, for a frame with no timestamp of its own."""
        gap = min(lost_seconds, self._longest_gap)
        if after_damage or gap:
            self._warnings.add("damaged", self.seconds, self.seconds + gap)
        self.seconds += gap + seconds
        return gap

    def finish(self, stated_seconds: float, reached_seconds: float, *, damaged: bool) -> None:
        """`reached_seconds` is for any track, since a film may outlast its sound."""
        if stated_seconds - max(reached_seconds, self.seconds) > _CUT_OFF_SECONDS:
            self._warnings.add("cut-off", self.seconds, stated_seconds)
        elif damaged:
            self._warnings.add("damaged", self.seconds, self.seconds)
