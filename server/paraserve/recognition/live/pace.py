"""Where a live stream's audio stands against the wall's clock."""

import time

# Clients start with a burst of what they buffered while they connected.
_HEAD_START_SECONDS = 10


class Pace:
    def __init__(self) -> None:
        self.due_at = self._started = time.monotonic()
        """When the newest audio would have been read by a server that was not behind."""
        self.waited = 0.0
        """For the client, since then."""
        self.seconds = 0.0

    @property
    def is_live(self) -> bool:
        """False while the audio is so far ahead that no one can be speaking it."""
        return self.seconds < time.monotonic() - self._started + _HEAD_START_SECONDS

    def advance(self, seconds: float) -> None:
        self.seconds += seconds
        self.due_at = min(time.monotonic(), self.due_at + max(seconds, self.waited))
        self.waited = 0
