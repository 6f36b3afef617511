"""Decodes a whole recording, block by block, so that its length costs no memory."""

import io
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import IO

import numpy as np

from paraserve.arrays import Floats
from paraserve.audio.pcm import NotPcmError, PcmDecoder
from paraserve.config import RawFormat

_BLOCK_BYTES = 1 << 20
_BLOCK_FRAMES, _PIPE_BLOCK_FRAMES = 1 << 17, 1 << 10


def decode_file(file: IO[bytes], raw: RawFormat | None = None) -> Iterator[Floats]:
    """Yields 16 kHz mono samples. From a pipe, they come as soon as they can be read."""
    decoder, opening = PcmDecoder(raw), b""
    try:
        while block := file.read(_BLOCK_BYTES):
            opening = b"" if decoder.started else opening + block
            yield decoder.decode(block)
    except NotPcmError:
        from paraserve.audio.containers import decode_container  # Slow to load.

        # FFmpeg gets bare methods: given a name, it would trust the suffix over the bytes.
        if file.seekable():
            file.seek(0)
            nameless = SimpleNamespace(read=file.read, seek=file.seek, tell=file.tell)
            yield from decode_container(nameless, _BLOCK_FRAMES)
        else:
            rewound = io.BytesIO(opening)
            pipe = SimpleNamespace(read=lambda size: rewound.read(size) or file.read(size))
            yield from decode_container(pipe, _PIPE_BLOCK_FRAMES)
        yield np.empty(0, np.float32)  # Even a file with no samples gives a block.
    else:
        yield decoder.finish()


def read_samples(path: Path) -> Floats:
    with path.open("rb") as file:
        return np.concatenate(list(decode_file(file)))
