"""Bounds the work in progress. Admitted work is never refused later, so this bounds every queue."""

from collections.abc import Iterator
from contextlib import contextmanager

from paraserve.errors import OverloadedError


class Admission:
    """For use on one event loop."""

    def __init__(self, limit: int, what: str) -> None:
        self.active = 0
        self._limit = limit
        self._what = what

    @contextmanager
    def admit(self) -> Iterator[None]:
        if self.active >= self._limit:
            raise OverloadedError(
                f"The server is at its limit of {self._limit} {self._what}; retry later, or raise"
                f" --max-{self._what}."
            )
        self.active += 1
        try:
            yield
        finally:
            self.active -= 1
