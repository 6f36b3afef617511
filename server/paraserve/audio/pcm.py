"""Decodes uncompressed audio, raw or WAV, from packets of any size."""

import io
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import soundfile

from paraserve.audio import mislabelled
from paraserve.audio.samples import Converter, check_floats
from paraserve.errors import InvalidRequestError
from paraserve.messages.arrays import Floats
from paraserve.types import Encoding, RawFormat

_SUBTYPES = {
    Encoding.PCM16: "PCM_16",
    Encoding.FLOAT32: "FLOAT",
    Encoding.MULAW: "ULAW",
    Encoding.ALAW: "ALAW",
}
_SAMPLE_BYTES = {
    "PCM_U8": 1,
    "ULAW": 1,
    "ALAW": 1,
    "PCM_16": 2,
    "PCM_24": 3,
    "PCM_32": 4,
    "FLOAT": 4,
    "DOUBLE": 8,
}
_FLOATS = ("FLOAT", "DOUBLE")
_MOST_BYTES_HELD = 64_000
_MAGIC_BYTES = 12
_DESCRIPTION_BYTES = 40
_LONGEST_HEADER_BYTES = 1 << 20
# Recorders that cannot know the length write 0, or a number near 2 or 4 GiB.
_STATED_LENGTHS = range(1, 0x7FFF0000)
_NO_SAMPLES = np.empty((0, 1), np.float32)


class NotPcmError(Exception):
    """The audio needs FFmpeg. `opening` is every byte given so far."""

    def __init__(self, opening: bytes) -> None:
        self.opening = opening


@dataclass(frozen=True)
class _Layout:
    subtype: str
    sample_rate: int
    channels: int

    @property
    def frame_bytes(self) -> int:
        return _SAMPLE_BYTES[self.subtype] * self.channels


class PcmDecoder:
    def __init__(self, raw: RawFormat | None, *, separate: bool = False) -> None:
        self._separate = separate
        self._declared = raw and _Layout(_SUBTYPES[raw.encoding], raw.sample_rate, raw.channels)
        self._pending = b""
        self._float_watch: mislabelled.FloatWatch | None = None
        self._bytes_left: int | None = None
        self._header_needs = _MAGIC_BYTES
        self._started: tuple[_Layout, Converter] | None = None

    def hold(self, packet: bytes, wanted: int) -> bool:
        """Buffers the packet and returns True, if fewer than `wanted` samples are then waiting."""
        if not self._started:
            return False
        (layout, converter), size = self._started, len(self._pending) + len(packet)
        # A bad float fails its whole block, which must not include earlier, good packets.
        if layout.subtype in _FLOATS or size > _MOST_BYTES_HELD:
            return False
        if converter.most_samples(size // layout.frame_bytes) >= wanted:
            return False
        self._pending += packet
        return True

    def decode(self, packet: bytes) -> Floats:
        self._pending += packet
        if not self._started and not self._read_header():
            return _NO_SAMPLES
        return self._drain()

    def flush(self) -> Floats:
        """All audio received so far that `decode` has not returned."""
        if not self._started:
            return _NO_SAMPLES
        return np.concatenate([self._drain(), self._started[1].flush()])

    def finish(self) -> Floats:
        if not self._started and self._pending:
            if not self._declared or self._pending.startswith(b"RIFF"):
                raise InvalidRequestError("The audio ends before its header does.")
            self._start(self._declared)
        return self.flush()

    def _drain(self) -> Floats:
        if not self._started:
            return _NO_SAMPLES
        layout, converter = self._started
        data = self._pending[: self._bytes_left]
        whole = len(data) - len(data) % layout.frame_bytes
        data, self._pending = data[:whole], data[whole:]
        if self._bytes_left is not None:
            self._bytes_left -= whole
        if not data:
            return np.empty((0, converter.tracks), np.float32)
        if self._float_watch:
            self._float_watch.push(data)
        return converter.convert(_to_floats(data, layout))

    def _start(self, layout: _Layout) -> None:
        self._started = (
            layout,
            Converter(layout.sample_rate, layout.channels, separate=self._separate),
        )

    def _read_header(self) -> bool:
        data = self._pending
        if len(data) < self._header_needs:
            return False
        if data[:4] != b"RIFF" or data[8:12] != b"WAVE":
            if not self._declared:
                raise NotPcmError(self._pending)
            if len(data) < mislabelled.OPENING_BYTES:
                return False
            mislabelled.refuse_container(data)
            if self._declared.subtype == "PCM_16":
                self._float_watch = mislabelled.FloatWatch()
            self._start(self._declared)
            return True
        # libsndfile reads the format, but cannot say whether the whole header has arrived.
        chunk, description = _MAGIC_BYTES, b""
        while len(data) >= chunk + 8:
            size = int.from_bytes(data[chunk + 4 : chunk + 8], "little")
            if data[chunk : chunk + 4] == b"fmt ":
                description = data[chunk + 8 : chunk + 8 + min(size, _DESCRIPTION_BYTES)]
            elif data[chunk : chunk + 4] == b"data":
                self._start(self._checked(_read_layout(description)))
                self._pending = data[chunk + 8 :]
                self._bytes_left = size if size in _STATED_LENGTHS else None
                return True
            chunk += 8 + size + size % 2
        self._header_needs = chunk + 8
        if self._header_needs > _LONGEST_HEADER_BYTES:
            raise NotPcmError(self._pending)
        return False

    def _checked(self, layout: _Layout | None) -> _Layout:
        if not layout or layout.subtype not in _SAMPLE_BYTES:
            raise NotPcmError(self._pending)
        if self._declared and self._declared != layout:
            raise InvalidRequestError(
                f"The WAV header says {layout.subtype} at {layout.sample_rate} Hz in"
                f" {layout.channels} channel(s), which contradicts the config. Leave the encoding"
                " unset to use the header."
            )
        return layout


@lru_cache(64)
def _read_layout(description: bytes) -> _Layout | None:
    """From a WAV file's format chunk. Opening a sound file costs more than decoding a short one."""
    size = len(description).to_bytes(4, "little")
    header = b"RIFF\xff\xff\xff\xffWAVEfmt " + size + description + b"data\xff\xff\xff\xff"
    try:
        with soundfile.SoundFile(io.BytesIO(header)) as file:
            return _Layout(file.subtype, file.samplerate, file.channels)
    except soundfile.LibsndfileError:
        return None


def _to_floats(data: bytes, layout: _Layout) -> Floats:
    # Opening a sound file costs more than these two common cases do.
    if layout.subtype == "PCM_16":
        integers = np.frombuffer(data, "<i2").reshape(-1, layout.channels)
        scaled: Floats = integers * np.float32(1 / 32768)
        return scaled
    if layout.subtype == "FLOAT":
        return check_floats(np.frombuffer(data, "<f4").reshape(-1, layout.channels))
    frames, _ = soundfile.read(
        io.BytesIO(data),
        dtype="float32",
        always_2d=True,
        format="RAW",
        endian="LITTLE",
        subtype=layout.subtype,
        samplerate=layout.sample_rate,
        channels=layout.channels,
    )
    return check_floats(frames)
