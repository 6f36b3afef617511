"""Which calls the reaper ends, with no server and a clock that the test moves."""

import asyncio
from contextlib import ExitStack
from unittest import mock

import pytest

from paraserve import process
from paraserve.limits.reaper import Reaper
from support import stopped_clock
from test_lease import MB, MODEL, workers


class Rig:
    """Two workers. Their calls wait for a client that sends nothing, and are slow to leave."""

    def __init__(self, stack, **limits):
        self.limiters = workers(2, **limits)
        self.memory = stack.enter_context(
            mock.patch.object(process, "private_bytes", return_value=0)
        )
        self.return_freed = stack.enter_context(mock.patch.object(process, "return_freed"))
        self._clock = stack.enter_context(stopped_clock())
        self._reapers = [Reaper(each) for each in self.limiters]
        self._stack = stack
        self._reads = {}

    async def stream(self, caller, worker=0):
        lease = self._stack.enter_context(self.limiters[worker].open(caller))
        lease.hold_stream(MODEL, None)
        await self.packet_for(lease)
        return lease

    async def packet_for(self, lease):
        if lease in self._reads:
            self._reads[lease].cancel()
            await asyncio.wait([self._reads[lease]])
        if not lease.ending:
            lease.note_audio()
            self._reads[lease] = asyncio.create_task(lease.read(asyncio.Event().wait()))
            self._reads[lease].add_done_callback(lambda read: read.cancelled() or read.exception())
            await asyncio.sleep(0)

    async def sweep_for(self, seconds):
        for _ in range(round(seconds * 10)):
            self._clock.advance(0.1)
            for reaper in self._reapers:
                reaper.sweep(self._clock.now)
            await asyncio.sleep(0)


@pytest.fixture
def rig():
    with ExitStack() as stack:
        yield Rig(stack, streams=6, memory_mb=64)


def ended(leases):
    return sum(each.ending is not None for each in leases)


def test_one_idle_stream_gives_way_for_each_newcomer_on_any_worker(rig):
    async def main():
        idle = [await rig.stream(1, worker) for worker in (0, 1) * 3]
        await rig.sweep_for(6)
        counts = [ended(idle)]
        for _ in range(2):
            await rig.stream(1)
            await rig.sweep_for(1.5)
            counts.append(ended(idle))
        return counts

    assert asyncio.run(main()) == [0, 1, 2]


def test_streams_that_keep_sending_are_never_blamed_for_memory(rig):
    async def main():
        streams = [await rig.stream(1) for _ in range(3)]
        rig.memory.return_value = 1000 * MB
        for _ in range(6):
            await rig.sweep_for(0.5)
            for each in streams:
                await rig.packet_for(each)
        return ended(streams)

    assert asyncio.run(main()) == 0


def test_paused_streams_are_not_blamed_for_anothers_whole_message(rig):
    async def main():
        paused = [await rig.stream(1) for _ in range(3)]
        await rig.sweep_for(2)
        rig.memory.return_value = 200 * MB  # On its way in.
        await rig.sweep_for(2)
        with rig.limiters[0].open(2) as other:
            other.hold_message().resize(120 * MB)
            rig.memory.return_value = 1000 * MB  # For a moment.
            await rig.sweep_for(0.3)
            rig.memory.return_value = 450 * MB
            await rig.sweep_for(2)
        # The allocator keeps what was freed until it is asked for it.
        rig.return_freed.side_effect = lambda: setattr(rig.memory, "return_value", 0)
        await rig.sweep_for(2)
        return ended(paused)

    assert asyncio.run(main()) == 0


def test_a_lasting_shortage_costs_only_the_caller_with_the_most_slow_reads(rig):
    async def main():
        few, many = [await rig.stream(1) for _ in range(2)], [await rig.stream(2) for _ in range(4)]
        rig.memory.return_value = 1000 * MB
        await rig.sweep_for(3)
        return ended(few), ended(many)

    assert asyncio.run(main()) == (0, 4)
