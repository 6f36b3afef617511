"""Decodes uncompressed audio, raw or WAV, from packets of any size."""

import io

import numpy as np
import soundfile

from paraserve.audio import mislabelled
from paraserve.audio.samples import Converter, check_floats
from paraserve.audio.warnings import Warnings
from paraserve.audio.wav import MAGIC_BYTES, Layout, NotPcmError, WavReader, is_wav
from paraserve.errors import InvalidRequestError
from paraserve.messages.arrays import Floats
from paraserve.types import Encoding, RawFormat

_SUBTYPES = {
    Encoding.PCM16: "PCM_16",
    Encoding.FLOAT32: "FLOAT",
    Encoding.MULAW: "ULAW",
    Encoding.ALAW: "ALAW",
}
_FLOATS = ("FLOAT", "DOUBLE")
_MAX_BYTES_HELD = 64_000
_NO_SAMPLES = np.empty((0, 1), np.float32)


class PcmDecoder:
    def __init__(
        self, raw: RawFormat | None, warnings: Warnings, *, separate: bool = False
    ) -> None:
        self._declared = raw and Layout(_SUBTYPES[raw.encoding], raw.sample_rate, raw.channels)
        self._warnings, self._separate = warnings, separate
        self._pending = self._part_of_a_frame = b""
        self._wav: WavReader | None = None
        self._float_watch: mislabelled.FloatWatch | None = None
        self._started: tuple[Layout, Converter] | None = None
        self._seconds = 0.0

    def hold(self, packet: bytes, wanted: int) -> bool:
        """Buffers the packet and returns True, if fewer than `wanted` samples are then waiting."""
        if not self._started:
            return False
        (layout, converter), size = self._started, len(self._pending) + len(packet)
        # A bad float fails its whole block, which must not include earlier, good packets.
        if layout.subtype in _FLOATS or size > _MAX_BYTES_HELD:
            return False
        if (
            converter.most_samples((size + len(self._part_of_a_frame)) // layout.frame_bytes)
            >= wanted
        ):
            return False
        self._pending += packet
        return True

    def decode(self, packet: bytes) -> Floats:
        self._pending += packet
        if not (self._started or self._wav or self._read_opening()):
            return _NO_SAMPLES
        data, self._pending = self._pending, b""
        if not self._wav:
            return self._convert(data)
        blocks = []
        try:
            for part in self._wav.push(data):
                if isinstance(part, bytes):
                    blocks.append(self._convert(part))
                elif isinstance(part, Layout):
                    blocks.append(self._start(self._checked(part)))
                else:
                    self._warnings.add("stale-length", self._seconds, self._seconds)
        except NotPcmError:
            if self._started:
                raise InvalidRequestError("A compressed WAV file follows a plain one.") from None
            raise
        return _join(blocks)

    def flush(self) -> Floats:
        """All audio received so far that `decode` has not returned."""
        if not self._started:
            return _NO_SAMPLES
        return _join([self.decode(b""), self._started[1].flush()])

    def finish(self) -> Floats:
        if not self._started and (self._pending or self._wav):
            if not self._declared or self._wav or self._pending.startswith(b"RIFF"):
                raise InvalidRequestError("The audio ends before its header does.")
            self._start(self._declared)
        return self.flush()

    def warn_if_cut_off(self) -> None:
        """For a finished file. A live stream's header may well promise more than comes."""
        if self._started and self._wav:
            layout = self._started[0]
            if missing := (self._wav.missing_bytes or 0) // layout.frame_bytes:
                self._warnings.add(
                    "cut-off", self._seconds, self._seconds + missing / layout.sample_rate
                )

    def _read_opening(self) -> bool:
        data = self._pending
        if len(data) < MAGIC_BYTES:
            return False
        if is_wav(data):
            self._wav = WavReader()
            return True
        if not self._declared:
            raise NotPcmError(data)
        if len(data) < mislabelled.OPENING_BYTES:
            return False
        mislabelled.refuse_container(data)
        if self._declared.subtype == "PCM_16":
            self._float_watch = mislabelled.FloatWatch()
        self._start(self._declared)
        return True

    def _start(self, layout: Layout) -> Floats:
        """Gives the last of the samples in the layout before."""
        before, self._part_of_a_frame = self._started, b""
        if before and before[0] == layout:
            return _NO_SAMPLES
        floats = layout.subtype in _FLOATS and not self._declared
        converter = Converter(
            layout.sample_rate, layout.channels, separate=self._separate, floats=floats
        )
        self._started = layout, converter
        converter.follow(before and before[1])
        return before[1].flush() if before else _NO_SAMPLES

    def _convert(self, data: bytes) -> Floats:
        assert self._started
        (layout, converter), data = self._started, self._part_of_a_frame + data
        whole = len(data) - len(data) % layout.frame_bytes
        data, self._part_of_a_frame = data[:whole], data[whole:]
        if not data:
            return np.empty((0, converter.tracks), np.float32)
        if self._float_watch:
            self._float_watch.push(data)
        frames = _to_floats(data, layout)
        self._seconds += len(frames) / layout.sample_rate
        # Without a header to say that they are floats, huge ones are more likely something else.
        return converter.convert(
            check_floats(frames) if self._declared and layout.subtype in _FLOATS else frames
        )

    def _checked(self, layout: Layout) -> Layout:
        if self._declared and self._declared != layout:
            raise InvalidRequestError(
                f"The WAV header says {layout.subtype} at {layout.sample_rate} Hz in"
                f" {layout.channels} channel(s), which contradicts the config. Leave the encoding"
                " unset to use the header."
            )
        return layout


def _join(blocks: list[Floats]) -> Floats:
    blocks = [block for block in blocks if len(block)] or [_NO_SAMPLES]
    return np.concatenate(blocks) if len(blocks) > 1 else blocks[0]


def _to_floats(data: bytes, layout: Layout) -> Floats:
    # Opening a sound file costs more than these two common cases do.
    if layout.subtype == "PCM_16":
        integers = np.frombuffer(data, "<i2").reshape(-1, layout.channels)
        scaled: Floats = integers * np.float32(1 / 32768)
        return scaled
    if layout.subtype == "FLOAT":
        return np.frombuffer(data, "<f4").reshape(-1, layout.channels)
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
    return np.asarray(frames)
