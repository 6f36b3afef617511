"""What was damaged, missing or skipped in a caller's audio, and where."""

import threading

from paraserve.types import AudioWarning

_MESSAGES = {
    "damaged": "The audio is damaged {}.",
    "missing": "The file has no sound {}.",
    "cut-off": "The file is cut off: its audio is missing {}.",
    "stale-length": "The header has the audio end {}, but it goes on, and was read.",
    "not-speech": "The sound {} was not taken for speech, and gave no text.",
    "no-words": "There seems to be speech {}, but no words were recognised in it.",
    "language": "The text {} is not in a language that was given, and may be wrong.",
    "unsure": "The model was unsure of the text {}, so much of it may be wrong.",
}
_MAX_OF_A_KIND = 100
# Music is judged in parts. Those this close together get one warning.
_SAME_SOUND_SECONDS = 2.0


def warning(kind: str, start_seconds: float, end_seconds: float) -> AudioWarning:
    times = round(start_seconds, 3), round(end_seconds, 3)
    start, end = map(_clock, times)
    where = f"at {start}" if start == end else f"from {start} to {end}"
    return AudioWarning(kind, _MESSAGES[kind].format(where), *times)


class Warnings:
    """Those of one call, from any thread. Past a limit, the last of a kind grows to cover more."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_kind: dict[str, list[AudioWarning]] = {}
        self._option_messages: set[str] = set()

    def add(self, kind: str, start_seconds: float, end_seconds: float) -> None:
        with self._lock:
            held = self._by_kind.setdefault(kind, [])
            if len(held) == _MAX_OF_A_KIND:
                start_seconds = held.pop().start_seconds
            held.append(warning(kind, start_seconds, end_seconds))

    def merge(self, new: AudioWarning) -> None:
        """For one that a piece gave. Other pieces may have said the same."""
        if new.kind == "option":
            self._add_once(new)
        elif new.kind == "not-speech":
            self._add_joined(new)
        else:
            self.add(new.kind, new.start_seconds, new.end_seconds)

    def note(self, kind: str, message: str, seconds: float) -> None:
        """For something other than the audio. It replaces an earlier one that was not yet taken."""
        with self._lock:
            self._by_kind[kind] = [AudioWarning(kind, message, seconds, seconds)]

    def take(self, before_seconds: float) -> list[AudioWarning]:
        """Removes those that end before then, and gives them in the order of the audio."""
        with self._lock:
            taken = []
            for held in self._by_kind.values():
                taken += [each for each in held if each.end_seconds < before_seconds]
                held[:] = [each for each in held if each.end_seconds >= before_seconds]
        return sorted(taken, key=lambda each: each.start_seconds)

    def _add_once(self, new: AudioWarning) -> None:
        with self._lock:
            if new.message not in self._option_messages:
                self._option_messages.add(new.message)
                self._by_kind.setdefault(new.kind, []).append(new)

    def _add_joined(self, new: AudioWarning) -> None:
        start, end = new.start_seconds, new.end_seconds
        with self._lock:
            held = self._by_kind.get(new.kind, [])
            while held and _is_near(held[-1], start, end):
                before = held.pop()
                start, end = min(start, before.start_seconds), max(end, before.end_seconds)
        self.add(new.kind, start, end)


def _is_near(other: AudioWarning, start_seconds: float, end_seconds: float) -> bool:
    apart = max(start_seconds - other.end_seconds, other.start_seconds - end_seconds)
    return apart < _SAME_SOUND_SECONDS


def _clock(seconds: float) -> str:
    minutes, tenths = divmod(round(seconds * 10), 600)
    return f"{minutes}:{tenths / 10:04.1f}"
