"""Decodes a recording one span at a time, so that its length costs no memory."""

import os
import time
from typing import IO, NamedTuple

import numpy as np

from paraserve.audio.files import decode_file
from paraserve.audio.level import Flags, find_sound
from paraserve.audio.samples import check_duration
from paraserve.audio.warnings import Warnings
from paraserve.audio.wav import HEADER_BYTES, is_plain, is_wav
from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.recognition.vad import BLOCK_SAMPLES, CONTEXT_SAMPLES
from paraserve.types import Config, RawFormat

SPAN_SAMPLES = 2 * BLOCK_SAMPLES
"""More than a clip that goes to the model uncut, so the first span tells whether this is one."""
_QUICK_BYTES = 1 << 18


class Span(NamedTuple):
    tracks: list[tuple[Floats, Flags]]
    """Each track's samples, and which of their frames hold sound."""
    context: int
    """How many samples at the start of each track repeat the span before."""
    is_last: bool
    expected_samples: float
    """The length of the whole recording, going by how much of the file has been read."""


class Reader:
    """`read` may run on any thread. Look at the attributes only between reads."""

    def __init__(
        self, file: IO[bytes], config: Config, warnings: Warnings, max_hours: float
    ) -> None:
        self._start = file.tell()
        self.file_bytes = file.seek(0, os.SEEK_END) - self._start
        file.seek(self._start)
        self.is_quick = _is_quick_to_read(file, self.file_bytes, config.raw)
        """Whether it takes less time to read than to hand to another thread."""
        self.samples = 0
        """Decoded so far, for each track."""
        self.tracks = 1
        self.decode_seconds = 0.0
        self._file = file
        self._max_hours = max_hours
        self._blocks = decode_file(
            file, config.raw, warnings, separate=config.separate_channels, most_hours=max_hours
        )
        self._unread: list[Floats] = []
        self._context = 0

    def read(self) -> Span:
        started = time.monotonic()
        context = self._context
        self._context = CONTEXT_SAMPLES
        wanted = context + SPAN_SAMPLES
        self._decode_beyond(wanted)
        if not self._unread:
            return Span([], context, True, 0)
        audio = np.concatenate(self._unread) if len(self._unread) > 1 else self._unread[0]
        is_last = len(audio) <= wanted
        self._unread = [] if is_last else [audio[wanted - CONTEXT_SAMPLES :]]
        tracks = [(each, find_sound(each)) for each in np.ascontiguousarray(audio[:wanted].T)]
        bytes_read = max(self._file.tell() - self._start, 1)
        expected = self.samples if is_last else self.samples * self.file_bytes / bytes_read
        self.decode_seconds += time.monotonic() - started
        return Span(tracks, context, is_last, expected)

    def _decode_beyond(self, wanted: int) -> None:
        """Until more than `wanted` samples are unread, or the file ends."""
        unread = sum(map(len, self._unread))
        while unread <= wanted:
            block = next(self._blocks, None)
            if block is None:
                return
            unread += len(block)
            self.samples += len(block)
            self.tracks = max(self.tracks, block.shape[1])
            check_duration(self.samples / SAMPLE_RATE, self._max_hours)
            if len(block):
                self._unread.append(block)


def _is_quick_to_read(file: IO[bytes], size: int, raw: RawFormat | None) -> bool:
    """True for a small file whose samples need no converting."""
    if size > _QUICK_BYTES:
        return False
    opening = file.read(HEADER_BYTES)
    file.seek(-len(opening), os.SEEK_CUR)
    return is_plain(opening, size) or (raw == RawFormat() and not is_wav(opening))
