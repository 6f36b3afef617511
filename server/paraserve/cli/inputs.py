"""Opens the audio that a command was given. `-` is standard input."""

import math
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING

from paraserve.audio.warnings import Warnings
from paraserve.errors import InvalidRequestError
from paraserve.types import AudioWarning, Config

if TYPE_CHECKING:  # Sending a file to a server needs no numpy, which is slow to load.
    from paraserve.messages.arrays import Floats


@contextmanager
def open_recording(name: str) -> Iterator[IO[bytes]]:
    """A seekable file, even if the name is a pipe's."""
    with _open(name) as file:
        if file.seekable():
            yield file
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(file, copy)
            copy.seek(0)
            yield copy


def live_blocks(name: str, config: Config, found: list[AudioWarning]) -> Iterator["Floats"]:
    """[samples, tracks] of any format, as soon as they can be read. Warnings go to `found`."""
    from paraserve.audio.files import decode_file

    with _open(name) as file:
        warnings = Warnings()
        yield from filter(
            len, decode_file(file, config.raw, warnings, separate=config.separate_channels)
        )
        # A recorder on a pipe may well promise more than comes.
        found += [e for e in warnings.take(math.inf) if e.kind != "cut-off" or file.seekable()]


def _open(name: str) -> IO[bytes]:
    if name != "-" and os.path.isdir(name):
        raise InvalidRequestError("There are no recordings in this folder.")
    # Unbuffered, a read from a pipe returns what has arrived instead of waiting for more.
    return open(sys.stdin.fileno() if name == "-" else name, "rb", buffering=0, closefd=name != "-")
