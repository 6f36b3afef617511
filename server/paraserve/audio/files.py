"""Decodes a whole recording, block by block, so that its length costs no memory."""

import io
import math
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import IO

import numpy as np

from paraserve.audio.pcm import PcmDecoder
from paraserve.audio.warnings import Warnings
from paraserve.audio.wav import NotPcmError
from paraserve.messages.arrays import Floats
from paraserve.types import RawFormat

_BLOCK_BYTES = 1 << 20


def decode_file(
    file: IO[bytes],
    raw: RawFormat | None = None,
    warnings: Warnings | None = None,
    *,
    separate: bool = False,
    most_hours: float = math.inf,
) -> Iterator[Floats]:
    """Yields at least one block. From a pipe, they come as soon as they can be read."""
    warnings = warnings or Warnings()
    decoder = PcmDecoder(raw, warnings, separate=separate)
    try:
        while block := file.read(_BLOCK_BYTES):
            yield decoder.decode(block)
    except NotPcmError as compressed:
        from paraserve.audio.containers import decode_container  # Slow to load.

        if file.seekable():
            file.seek(0)
            source = SimpleNamespace(read=file.read, seek=file.seek, tell=file.tell)
        else:
            rewound = io.BytesIO(compressed.opening)
            source = SimpleNamespace(read=lambda size: rewound.read(size) or file.read(size))
        yield np.empty((0, 1), np.float32)
        yield from decode_container(source, warnings, separate=separate, most_hours=most_hours)
    else:
        yield decoder.finish()
        decoder.warn_if_cut_off()


def read_samples(path: Path) -> Floats:
    with path.open("rb") as file:
        return np.concatenate(list(decode_file(file)))[:, 0]
