"""Threads for the work that must stay off the event loop."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from enum import Enum, auto
from typing import TypeVar

from paraserve.process import name_this_thread, to_its_end, usable_cores

T = TypeVar("T")


class Pool(Enum):
    LIVE = auto()
    SHORT = auto()
    LONG = auto()


class Pools:
    """No kind of work waits for another, and one caller can fill at most half of a pool."""

    def __init__(self) -> None:
        each = max(1, min(4, usable_cores() // 2))
        self._executors = {
            pool: ThreadPoolExecutor(2 * each, initializer=name_this_thread, initargs=("audio",))
            for pool in Pool
        }
        self._turns: dict[tuple[Pool, int], asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(each)
        )
        self.starts: dict[int, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(each))
        """By caller, for large recordings. Begun all at once, a burst would swamp the worker."""

    async def run(self, pool: Pool, caller: int, work: Callable[[], T]) -> T:
        turn = self._turns[pool, caller]
        await turn.acquire()
        running = asyncio.get_running_loop().run_in_executor(self._executors[pool], work)
        # A thread cannot be stopped, so a caller that hangs up keeps it until the work has ended.
        running.add_done_callback(lambda _: turn.release())
        return await to_its_end(running)

    def close(self) -> None:
        for executor in self._executors.values():
            executor.shutdown(cancel_futures=True)
