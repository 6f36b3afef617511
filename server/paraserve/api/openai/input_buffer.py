"""A Realtime session's `input_audio_buffer`, whose appends may end inside a sample."""

from paraserve.types import RawFormat


class InputBuffer:
    """Passes on whole samples only.

    A stray byte would turn all later audio into noise, and so would a lost one. So part of a sample
    waits for its rest, even in the next live stream, until the client clears it.
    """

    def __init__(self) -> None:
        self._partial_sample = b""
        self._format: RawFormat | None = None

    def append(self, audio: bytes, raw: RawFormat) -> bytes:
        """Gives the samples that this completes."""
        if raw != self._format:
            self._format = raw
            self.clear()
        audio = self._partial_sample + audio
        whole = len(audio) - len(audio) % raw.frame_bytes
        self._partial_sample = audio[whole:]
        return audio[:whole]

    def clear(self) -> None:
        self._partial_sample = b""
