"""Hands out the slots of a streaming model's state pool to streams."""

import threading
from dataclasses import dataclass

from paraserve.errors import OverloadedError, UnavailableError
from paraserve.messages.jobs import Chunk
from paraserve.messages.windows import CENTRE_FRAMES, FIRST_FRAME


@dataclass
class _Stream:
    slot: int
    next_frame: int | None = None
    """Where the chunk starts that continues the slot's state. None if no chunk can."""
    is_running: bool = False
    has_ended: bool = False


class Slots:
    """Keeps each stream's state apart from every other's, whatever is refused or fails.

    A slot holds its last owner's state until a first chunk resets it. So any other chunk may run
    only right after the one before it has succeeded. A slot is reused only after its stream has
    ended and its last chunk has left the device.
    """

    def __init__(self, slots: range) -> None:
        self._lock = threading.Lock()
        # Taken from the end, so that the same few pages of the pool stay in use.
        self._free = list(reversed(slots))
        self._streams: dict[int, _Stream] = {}

    def start_chunk(self, chunk: Chunk) -> int:
        """Gives the chunk's slot."""
        with self._lock:
            stream = self._streams.get(chunk.stream)
            continues = stream is not None and stream.next_frame == chunk.first_frame
            if chunk.first_frame != FIRST_FRAME and not continues:
                raise UnavailableError("The model has lost this stream's state; reconnect.")
            if stream is None:
                if not self._free:
                    raise OverloadedError("Too many streams; retry later or raise --max-streams.")
                stream = self._streams[chunk.stream] = _Stream(self._free.pop())
            stream.is_running = True
            stream.next_frame = chunk.first_frame + CENTRE_FRAMES
            return stream.slot

    def finish_chunk(self, stream_id: int, *, succeeded: bool) -> None:
        with self._lock:
            stream = self._streams[stream_id]
            stream.is_running = False
            if not succeeded:
                stream.next_frame = None
            if stream.has_ended:
                self._release(stream_id)

    def end(self, stream_id: int) -> None:
        with self._lock:
            stream = self._streams.get(stream_id)
            if stream is None:
                return
            stream.has_ended = True
            if not stream.is_running:
                self._release(stream_id)

    def _release(self, stream_id: int) -> None:
        self._free.append(self._streams.pop(stream_id).slot)
