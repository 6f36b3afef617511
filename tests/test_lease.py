"""Leases, budgets and threads, with no server."""

import asyncio
import threading
from contextlib import ExitStack, closing, suppress

import pytest

from paraserve.errors import IdleError, OverloadedError
from paraserve.limits.counters import COUNTS_PER_WORKER, SharedCounters
from paraserve.limits.limiter import Limiter
from paraserve.messages.description import ModelDescription
from paraserve.messages.frames import LowFrameRate
from paraserve.messages.jobs import Priority
from paraserve.settings import Limits

MODEL = ModelDescription(LowFrameRate())
MB = 1 << 20


def workers(count=1, **limits):
    """Their limiters, over one table."""
    counts = bytearray(8 * COUNTS_PER_WORKER * count)
    return [
        Limiter(Limits(**limits), [MODEL], SharedCounters(counts, index, count))
        for index in range(count)
    ]


@pytest.fixture
def lease_of():
    with ExitStack() as stack:
        yield lambda limiter, caller: stack.enter_context(limiter.open(caller))


def take_all(lease):
    """Holds requests until one is refused."""
    holds = []
    with suppress(OverloadedError):
        for _ in range(1000):
            holds.append(lease.hold(lease.budgets.requests, 1))
    return holds


def test_a_lease_frees_all_that_it_holds_and_takes_nothing_afterwards():
    (limiter,) = workers()
    with limiter.open() as lease:
        holds = [lease.hold(budget, 5) for budget in limiter.budgets]
        lease.set_idle(True)
        assert [budget.used for budget in limiter.budgets] == [5] * 6
    holds[0].force(7)
    holds[1].close()
    assert [(budget.used, budget.holds) for budget in limiter.budgets] == [(0, 0)] * 6
    assert not limiter.leases


def test_one_caller_may_fill_a_limit_and_others_then_pass_it_by_a_quarter(lease_of):
    here, there = workers(2, requests=100)
    large, second, third = lease_of(here, 1), lease_of(there, 2), lease_of(there, 3)
    held = take_all(large)
    assert (len(held), len(take_all(second)), len(take_all(third))) == (100, 25, 0)
    for hold in held[:30]:
        hold.close()
    assert (len(take_all(second)), len(take_all(large))) == (9, 0)


def test_a_caller_is_one_across_workers(lease_of):
    here, there = workers(2, requests=100)
    lease_of(there, 2)  # So that caller 1 has a different row on each worker.
    take_all(lease_of(here, 1))
    assert not take_all(lease_of(there, 1))


def test_many_small_callers_cannot_pass_a_limit(lease_of):
    (limiter,) = workers(requests=100)
    for caller in range(10):
        lease_of(limiter, caller).hold(limiter.budgets.requests, 10)
    assert not take_all(lease_of(limiter, 11))


def test_past_callers_use_up_no_rows():
    (limiter,) = workers()
    for caller in range(10_000):
        with limiter.open(caller):
            pass
    with ExitStack() as stack, pytest.raises(OverloadedError, match="callers"):
        [stack.enter_context(limiter.open(caller)) for caller in range(10_000)]


def test_alone_a_call_may_take_any_memory_but_no_more_streams(lease_of):
    (limiter,) = workers(memory_mb=1, streams=2)
    lease = lease_of(limiter, 1)
    lease.hold_message().resize(2 * MB)
    lease.hold(limiter.budgets.memory, 2 * MB)
    with pytest.raises(OverloadedError, match="1 MB of memory"):
        lease_of(limiter, 1).hold(limiter.budgets.memory, 1)
    lease.hold_stream(MODEL, None)
    lease.hold_stream(MODEL, None)
    with pytest.raises(OverloadedError, match="2 streams"):
        lease.hold_stream(MODEL, None)


def test_messages_leave_a_quarter_of_the_memory_for_decoding(lease_of):
    (limiter,) = workers(memory_mb=4)
    lease_of(limiter, 1).hold_message().resize(3 * MB)
    lease = lease_of(limiter, 1)
    with pytest.raises(OverloadedError, match="--max-memory-mb"):
        lease.hold_message().resize(1)
    lease.hold(limiter.budgets.memory, MB)


def test_a_worker_refuses_more_streams_than_it_can_read(lease_of):
    lease = lease_of(workers(10)[0], 1)
    for _ in range(300):
        lease.hold_stream(MODEL, None)
    with pytest.raises(OverloadedError, match="more connections"):
        lease.hold_stream(MODEL, None)


def test_a_callers_long_work_holds_up_neither_its_short_work_nor_another_caller():
    go = threading.Event()

    async def main(limiter):
        for _ in range(20):  # Hanging up must not free the threads that are still busy.
            with limiter.open(1) as lease:
                stuck = [asyncio.create_task(lease.run_bulk(go.wait)) for _ in range(20)]
                await asyncio.sleep(0)
                for task in stuck:
                    task.cancel()
                await asyncio.wait(stuck)
        with limiter.open(1) as live, limiter.open(1) as short, limiter.open(2) as other:
            live.priority = Priority.LIVE
            work = asyncio.gather(live.run(int), short.run(int), other.run_bulk(int))
            return await asyncio.wait_for(work, 30)

    with closing(workers()[0]) as limiter:
        try:
            assert asyncio.run(main(limiter)) == [0] * 3
        finally:
            go.set()


def test_a_caller_that_fills_the_memory_leaves_room_for_the_messages_of_others(lease_of):
    (limiter,) = workers(memory_mb=100)
    lease_of(limiter, 1).hold(limiter.budgets.memory, 100 * MB)
    lease_of(limiter, 2).hold_message().resize(MB)
    with pytest.raises(OverloadedError):
        lease_of(limiter, 1).hold_message().resize(MB)


@pytest.mark.parametrize("state", ["idle", "ended"])
def test_a_call_is_alone_beside_those_that_give_way(lease_of, state):
    (limiter,) = workers(memory_mb=64)
    other, lease = lease_of(limiter, 1), lease_of(limiter, 2)
    other.hold(limiter.budgets.memory, MB)
    hold = lease.hold(limiter.budgets.memory, MB)
    with pytest.raises(OverloadedError):
        hold.resize(100 * MB)
    if state == "idle":
        other.set_idle(True)
    else:
        other.end(IdleError())
    hold.resize(100 * MB)


def test_many_long_recordings_do_not_hold_up_a_short_one(lease_of):
    (limiter,) = workers()
    go = threading.Event()
    long = [lease_of(limiter, caller) for caller in range(40)]
    for lease in long:
        lease.usage.audio_seconds = 600

    async def main():
        blocked = [asyncio.create_task(lease.run(go.wait)) for lease in long]
        await asyncio.sleep(0)
        try:
            return await asyncio.wait_for(lease_of(limiter, 0).run(go.is_set), 30)
        finally:
            go.set()
            await asyncio.gather(*blocked)

    with closing(limiter):
        assert asyncio.run(main()) is False
