"""Collects a recording's segments in order, and reports its progress."""

from collections import defaultdict
from collections.abc import Callable

from paraserve.messages.arrays import SAMPLE_RATE
from paraserve.types import Progress, Segment


class Results:
    def __init__(self, report: Callable[[Progress], None] | None) -> None:
        self.segments: list[Segment] = []
        self._report = report
        self._early: defaultdict[int, list[Segment]] = defaultdict(list)
        """By track, the segments of strays that wait for earlier speech."""
        self._position = 0
        self._fraction = 0.0

    def add(self, track: int, new: list[Segment], until_seconds: float) -> list[Segment]:
        """Gives the track's segments that start by then, in order. The others wait."""
        segments = sorted([*self._early[track], *new], key=lambda each: each.start_seconds)
        self._early[track] = [each for each in segments if each.start_seconds > until_seconds]
        ready = [each for each in segments if each.start_seconds <= until_seconds]
        self.segments += ready
        return ready

    def report(self, segments: list[Segment], position: int, expected_samples: float) -> None:
        """Progress never goes back, even if the recording turns out longer than was expected."""
        if self._report:
            self._position = max(self._position, position)
            fraction = min(self._position / max(expected_samples, 1), 1)
            self._fraction = max(self._fraction, fraction)
            self._report(Progress(segments, self._position / SAMPLE_RATE, self._fraction))
