"""Bounds the work in progress. Admitted work is never refused later, so this bounds every queue."""

from collections.abc import Iterator, MutableSequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from paraserve.errors import OverloadedError


@dataclass(frozen=True)
class Admission:
    """For use on one event loop. Processes share a limit by each counting in a place of its own."""

    limit: int
    what: str
    counts: MutableSequence[int] = field(default_factory=lambda: [0])
    place: int = 0

    def active(self) -> int:
        return self.counts[self.place]

    @contextmanager
    def admit(self) -> Iterator[None]:
        if sum(self.counts) >= self.limit:
            raise OverloadedError(
                f"The server is at its limit of {self.limit} {self.what}; retry later, or raise"
                f" --max-{self.what}."
            )
        self.counts[self.place] += 1
        try:
            yield
        finally:
            self.counts[self.place] -= 1
