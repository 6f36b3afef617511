"""Measures the holes in an MP3 file, whose frames carry no times.

FFmpeg numbers the frames that it finds, so its timestamps run on as if nothing had been lost.
"""

from typing import Any

import av

# With no decoding error, fewer bytes than a disk's sector are padding or a small tag.
_SMALLEST_HOLE_BYTES = 512


class Holes:
    def __init__(self) -> None:
        self.lost_bytes = 0
        self.decoded_bytes = 0
        self._decoded_seconds = 0.0
        self._last_end: int | None = None

    def before(self, packet: "av.Packet[Any]", seconds: float, *, after_damage: bool) -> float:
        """Takes a packet that gave `seconds` of sound, and gives the seconds lost before it.

        That is exact at a constant bit rate. Otherwise it is an estimate, from the mean so far.
        """
        if packet.pos is None:
            return 0
        # The decoder passes over zeros at the head of a packet, with no error.
        frame_bytes = len(bytes(packet).lstrip(b"\0"))
        end = packet.pos + packet.size
        skipped = 0 if self._last_end is None else end - frame_bytes - self._last_end
        lost_seconds = 0.0
        if skipped >= (1 if after_damage else _SMALLEST_HOLE_BYTES):
            self.lost_bytes += skipped
            lost_seconds = skipped * self._decoded_seconds / self.decoded_bytes
        self._last_end = end
        self.decoded_bytes += frame_bytes
        self._decoded_seconds += seconds
        return lost_seconds

    def pass_tag(self) -> None:
        """The bytes up to the next frame hold no sound, so they are no hole."""
        self._last_end = None
