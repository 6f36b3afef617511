"""Weighted fair queueing: the order in which recordings' work takes the device.

Imagine the device split equally among callers, and each caller's part among its requests. Work runs
in the order in which it would then finish. So short work passes long, and no amount of either
starves the other.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field


@dataclass
class Share:
    """One caller's part of the imagined device."""

    clock: float = 0
    """The work that each of its requests would have had."""
    ends: dict[Hashable, float] = field(default_factory=dict)
    """For each request, the reading of that clock at which all its work would be done."""
    waiting: int = 0
    most_waiting: int = 0


@dataclass(frozen=True)
class Place:
    share: Share
    request: Hashable
    end: float
    work: float

    @property
    def distance(self) -> float:
        """The least goes first."""
        return (self.end - self.share.clock) * (len(self.share.ends) or 1)

    def leave(self, *, cancelled: bool) -> None:
        share = self.share
        share.waiting -= 1
        if cancelled and (end := share.ends.pop(self.request, 0) - self.work) > share.clock:
            share.ends[self.request] = end


class Shares:
    def __init__(self) -> None:
        self._shares: dict[int, Share] = {}

    def place(self, caller: int, request: Hashable, work: float) -> Place:
        share = self._shares.setdefault(caller, Share())
        end = share.ends[request] = share.ends.get(request, share.clock) + work
        share.waiting += 1
        share.most_waiting = max(share.most_waiting, share.waiting)
        return Place(share, request, end, work)

    def advance(self, work: float) -> None:
        """For work that the real device has taken on."""
        active = [share for share in self._shares.values() if share.ends]
        for share in active:
            # Requests that were served early linger here, and a flood of them would stop the clock.
            share.clock += work / len(active) / min(len(share.ends), share.most_waiting)
            share.ends = {request: end for request, end in share.ends.items() if end > share.clock}

    def clear(self) -> None:
        """Once nothing waits, nobody is owed anything."""
        self._shares.clear()
