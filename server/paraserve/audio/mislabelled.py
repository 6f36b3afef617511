"""Recognises bytes that are not the raw samples that they were declared to be."""

import numpy as np

from paraserve.errors import InvalidRequestError

_SIGNATURES = (
    (0, b"fLaC", "FLAC"),
    (0, b"OggS", "Ogg"),
    (0, b"ID3\x02\x00", "MP3"),
    (0, b"ID3\x03\x00", "MP3"),
    (0, b"ID3\x04\x00", "MP3"),
    (0, b"\x1a\x45\xdf\xa3", "WebM"),
    (4, b"ftyp", "MP4"),
)
# Samples can look like an MP3 frame's header, so an encoder's own tag has to follow it.
_MP3_TAGS = (b"Xing", b"Info")
OPENING_BYTES = 40
_EVIDENCE_BYTES = 16_000


def refuse_container(opening: bytes) -> None:
    kinds = [
        kind for offset, signature, kind in _SIGNATURES if opening.startswith(signature, offset)
    ]
    if opening[:1] == b"\xff" and any(tag in opening[:OPENING_BYTES] for tag in _MP3_TAGS):
        kinds.append("MP3")
    if kinds:
        raise InvalidRequestError(f"The audio is {kinds[0]}, not raw; leave the encoding unset.")


class FloatWatch:
    """Judges the first half second of sound in samples that were declared 16-bit."""

    def __init__(self) -> None:
        self._seen: bytes | None = b""
        self._position = 0

    def push(self, data: bytes) -> None:
        if self._seen is None:
            return
        if not self._seen:
            silent = len(data) - len(data.lstrip(b"\0"))
            if silent == len(data):
                self._position += silent
                return
            self._seen, data = bytes((self._position + silent) % 4), data[silent:]
        self._seen += data[:_EVIDENCE_BYTES]
        if len(self._seen) >= _EVIDENCE_BYTES:
            seen, self._seen = self._seen[:_EVIDENCE_BYTES], None
            _refuse_floats(seen)


def _refuse_floats(data: bytes) -> None:
    """Read as 16-bit, floats have a huge exponent in every second sample; sound never does."""
    floats = np.abs(np.frombuffer(data, "<f4"))
    sound = floats[floats != 0]
    if len(sound) > len(floats) / 2 and ((sound > 1e-12) & (sound <= 2)).mean() > 0.99:
        signs = np.frombuffer(data, "<i2")[1::2] < 0
        if 0.1 < signs.mean() < 0.9:
            raise InvalidRequestError(
                "The audio looks like float32, not 16-bit samples; declare the right encoding."
            )
