"""Hands out the places of a state pool to streams."""

import threading

from paraserve.errors import OverloadedError


class Slots:
    """A slot is reused only after its stream has ended and its last chunk has left the device."""

    def __init__(self, slots: range) -> None:
        self._lock = threading.Lock()
        # Taken from the end, so that the same few pages of the pool stay in use.
        self._free = list(reversed(slots))
        self._slots: dict[int, int] = {}
        self._busy: set[int] = set()
        self._ended: set[int] = set()

    def start_chunk(self, stream: int) -> int:
        with self._lock:
            if stream not in self._slots:
                if not self._free:
                    raise OverloadedError("Too many streams; retry later or raise --max-streams.")
                self._slots[stream] = self._free.pop()
            self._busy.add(stream)
            return self._slots[stream]

    def finish_chunk(self, stream: int) -> None:
        with self._lock:
            self._busy.remove(stream)
            if stream in self._ended:
                self._ended.remove(stream)
                self._free.append(self._slots.pop(stream))

    def end(self, stream: int) -> None:
        with self._lock:
            if stream in self._busy:
                self._ended.add(stream)
            elif stream in self._slots:
                self._free.append(self._slots.pop(stream))
