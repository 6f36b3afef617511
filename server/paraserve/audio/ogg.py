"""Tells whether an Ogg file was cut off. It states no length, but each of its pages does."""

import struct
from typing import IO

_CAPTURE = b"OggS"
# A page's header, of which only the flags and the number of its segments are read.
_HEADER = struct.Struct("<5xB20xB")
_END_OF_STREAM = 4


def is_cut_off(file: IO[bytes], page_position: int) -> bool:
    """Follows the pages from that one to the end of the file.

    A whole last page needs no end mark: Android's recorder and saved live streams leave it out.
    """
    file.seek(page_position)
    flags = 0
    while header := file.read(_HEADER.size):
        if not _CAPTURE.startswith(header[: len(_CAPTURE)]):
            # A tag may follow the end mark. Before it, these are an unfinished download's zeros.
            return not flags & _END_OF_STREAM
        if len(header) < _HEADER.size:
            return True
        flags, segments = _HEADER.unpack(header)
        sizes = file.read(segments)
        if len(sizes) < segments or len(file.read(sum(sizes))) < sum(sizes):
            return True
    return False
