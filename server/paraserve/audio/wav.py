"""Finds the samples in WAV bytes: past headers, tags and stale lengths, and in joined files."""

import io
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import soundfile

SAMPLE_BYTES = {
    "PCM_U8": 1,
    "ULAW": 1,
    "ALAW": 1,
    "PCM_16": 2,
    "PCM_24": 3,
    "PCM_32": 4,
    "FLOAT": 4,
    "DOUBLE": 8,
}
MAGIC_BYTES, HEADER_BYTES = 12, 44
_PLAIN_FORMAT = struct.pack("<4sI2H2I2H", b"fmt ", 16, 1, 1, 16_000, 32_000, 2, 16)
_DESCRIPTION_BYTES = 40
_LONGEST_HEADER_BYTES = 1 << 20
# Recorders that cannot know the length write 0, or a number near 2 or 4 GiB.
_STATED_LENGTHS = range(1, 0x7FFF0000)
# Taggers append these without updating the file's length.
_APPENDED_CHUNKS = {b"LIST", b"id3 ", b"ID3 ", b"cue ", b"JUNK"}
_APPENDED_TAGS = re.compile(rb"ID3[\2-\4]\0|TAG[ -~\0]{9}|APETAGEX")
_CHUNK_NAME = re.compile(rb"[\w ]{4}")


class NotPcmError(Exception):
    """The audio needs FFmpeg. `opening` is every byte given so far."""

    def __init__(self, opening: bytes) -> None:
        self.opening = opening


@dataclass(frozen=True)
class Layout:
    subtype: str
    sample_rate: int
    channels: int

    @property
    def frame_bytes(self) -> int:
        return SAMPLE_BYTES[self.subtype] * self.channels


class StaleLength:
    """What follows is audio that the header did not count."""


def is_wav(data: bytes) -> bool:
    return data[:4] == b"RIFF" and data[8:12] == b"WAVE"


def is_plain(opening: bytes, size: int) -> bool:
    """Whether a file of this size is the shortest header, then 16-bit mono at 16 kHz."""
    has_one_chunk = opening[36:40] == b"data" and _size(opening, 36) == size - HEADER_BYTES
    return is_wav(opening) and opening[12:36] == _PLAIN_FORMAT and has_one_chunk


class WavReader:
    """Takes packets of any size."""

    def __init__(self) -> None:
        self.in_header = True
        self.missing_bytes: int | None = 0
        """The samples still to come by the header; None if it gives no length."""
        self._pending = bytearray()
        self._needed = self._next_chunk = MAGIC_BYTES
        self._description = b""
        self._skipping = self._padding = self._left_in_file = 0

    def push(self, packet: bytes) -> Iterator[Layout | StaleLength | bytes]:
        """Gives each file's layout, then its samples."""
        self._pending += packet
        while self._pending:
            if self._skipping:
                self._skipping -= len(self._take(self._skipping))
            elif self.missing_bytes is None:
                yield self._take(len(self._pending))
            elif self.missing_bytes:
                samples = self._take(self.missing_bytes)
                self.missing_bytes -= len(samples)
                yield samples
            elif len(self._pending) < self._needed:
                return
            elif self.in_header:
                if layout := self._read_header():
                    yield layout
            elif not self._read_trailer():
                self.missing_bytes = None
                yield StaleLength()

    def _take(self, count: int) -> bytes:
        taken = bytes(memoryview(self._pending)[:count])
        del self._pending[:count]
        self._left_in_file -= len(taken)
        return taken

    def _read_header(self) -> Layout | None:
        """libsndfile reads the format, but cannot say whether the whole header has arrived."""
        data, chunk = self._pending, self._next_chunk
        while len(data) >= chunk + 8:
            name, size = data[chunk : chunk + 4], _size(data, chunk)
            if name == b"fmt ":
                self._description = bytes(
                    data[chunk + 8 : chunk + 8 + min(size, _DESCRIPTION_BYTES)]
                )
            elif name == b"data":
                if not (layout := _read_layout(self._description)):
                    raise NotPcmError(bytes(data))
                self._next_chunk, self._description = MAGIC_BYTES, b""
                self._left_in_file = 8 + _size(data, 0)
                self._take(chunk + 8)
                self.missing_bytes = size if size in _STATED_LENGTHS else None
                self.in_header, self._padding, self._needed = (
                    False,
                    size % 2,
                    MAGIC_BYTES + size % 2,
                )
                return layout
            # The last chunk may not be whole yet, so it is read again.
            self._next_chunk, chunk = chunk, chunk + 8 + size + size % 2
        self._needed = chunk + 8
        if self._needed > _LONGEST_HEADER_BYTES:
            raise NotPcmError(bytes(data))
        return None

    def _read_trailer(self) -> bool:
        """Passes over what follows the samples. False if that is more of them."""
        # Not every writer pads an odd length.
        skip = self._padding * (self._pending[0] == 0)
        data = bytes(self._pending[skip : skip + MAGIC_BYTES])
        size = _size(data, 0)
        if is_wav(data):
            self.in_header, self._skipping = True, skip
        elif data[:4] in _APPENDED_CHUNKS or (
            _CHUNK_NAME.match(data) and 8 + size <= self._left_in_file
        ):
            self._skipping = skip + 8 + size + size % 2
        elif _APPENDED_TAGS.match(data):
            self._skipping = 1 << 62
        else:
            return False
        self._padding, self._needed = 0, MAGIC_BYTES
        return True


def _size(data: bytes | bytearray, chunk: int) -> int:
    return int.from_bytes(data[chunk + 4 : chunk + 8], "little")


@lru_cache(64)
def _read_layout(description: bytes) -> Layout | None:
    """From a WAV file's format chunk. Opening a sound file costs more than decoding a short one."""
    size = len(description).to_bytes(4, "little")
    header = b"RIFF\xff\xff\xff\xffWAVEfmt " + size + description + b"data\xff\xff\xff\xff"
    try:
        with soundfile.SoundFile(io.BytesIO(header)) as file:
            known = file.subtype in SAMPLE_BYTES
            return Layout(file.subtype, file.samplerate, file.channels) if known else None
    except soundfile.LibsndfileError:
        return None
