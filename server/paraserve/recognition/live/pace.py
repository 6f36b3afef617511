"""Where a live stream's audio stands against the wall clock."""

import time

# Clients start with a burst of what they buffered while they connected.
_MAX_LIVE_LEAD_SECONDS = 10
# A backlog must not count for ever. So a lead is capped, and fades: two seconds of audio in real
# time make any stream live again.
_MAX_LEAD_SECONDS = 10.5
_FORGOTTEN_PER_SECOND = 0.25


class Pace:
    def __init__(self) -> None:
        self._advanced_at = time.monotonic()
        self.due_at = self._advanced_at
        """When the newest audio would have been read by a server that was not behind."""
        self.waited = 0.0
        """For the client, since then."""
        self._lead_seconds = 0.0
        """How far the audio is ahead of the clock. Negative if it is behind."""

    @property
    def is_live(self) -> bool:
        """False while the audio comes so fast that no one can be speaking it."""
        return self._lead_seconds < _MAX_LIVE_LEAD_SECONDS

    def advance(self, seconds: float) -> None:
        now = time.monotonic()
        elapsed = now - self._advanced_at
        self._advanced_at = now
        self.due_at = min(now, self.due_at + max(seconds, self.waited))
        self.waited = 0

        lead = self._lead_seconds
        if lead > 0:
            lead = max(0, lead - _FORGOTTEN_PER_SECOND * elapsed)
        self._lead_seconds = min(lead + seconds - elapsed, _MAX_LEAD_SECONDS)
