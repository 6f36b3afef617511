"""Weighted fair queueing: the order in which recordings' work takes the device.

Imagine the device split equally among callers, and each caller's part among its requests. Work runs
in the order in which it would then finish. So short work passes long, and no amount of either
starves the other.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field


@dataclass
class CallerClock:
    """How far one caller has come on the imagined device."""

    now: float = 0
    """The work that each of its requests would have had."""
    ends: dict[Hashable, float] = field(default_factory=dict)
    """For each request, the value of `now` at which all its work would be done."""
    waiting: int = 0
    max_waiting: int = 0


@dataclass(frozen=True)
class Ticket:
    """For one job that waits."""

    clock: CallerClock
    request: Hashable
    end: float
    work: float

    @property
    def distance(self) -> float:
        """The least goes first."""
        return (self.end - self.clock.now) * max(1, len(self.clock.ends))

    def leave(self, *, cancelled: bool) -> None:
        clock = self.clock
        clock.waiting -= 1
        if cancelled:  # Its request is not charged for work that was never done.
            end = clock.ends.pop(self.request, 0) - self.work
            if end > clock.now:
                clock.ends[self.request] = end


class FairQueue:
    def __init__(self) -> None:
        self._clocks: dict[int, CallerClock] = {}

    def join(self, caller: int, request: Hashable, work: float) -> Ticket:
        clock = self._clocks.setdefault(caller, CallerClock())
        end = clock.ends.get(request, clock.now) + work
        clock.ends[request] = end
        clock.waiting += 1
        clock.max_waiting = max(clock.max_waiting, clock.waiting)
        return Ticket(clock, request, end, work)

    def advance(self, work: float) -> None:
        """For work that the real device has taken on."""
        active = sum(1 for clock in self._clocks.values() if clock.ends)
        for caller, clock in list(self._clocks.items()):
            if clock.ends:
                # Requests that were served early are still in `ends`. If they all counted, a flood
                # of them would stop the clock.
                clock.now += work / active / min(len(clock.ends), clock.max_waiting)
                clock.ends = {each: end for each, end in clock.ends.items() if end > clock.now}
            elif not clock.waiting:
                del self._clocks[caller]  # There is no end to the callers that may come and go.

    def clear(self) -> None:
        """Once nothing waits, nobody is owed anything."""
        self._clocks.clear()
