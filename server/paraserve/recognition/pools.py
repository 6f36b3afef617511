"""Threads for the work that must stay off the event loop."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from enum import Enum, auto
from typing import TypeVar

from paraserve.process import name_this_thread, usable_cores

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

    async def run(self, pool: Pool, caller: int, work: Callable[[], T]) -> T:
        turn = self._turns[pool, caller]
        await turn.acquire()
        running = asyncio.get_running_loop().run_in_executor(self._executors[pool], work)

        def end(_: object) -> None:
            turn.release()
            if not running.cancelled():
                running.exception()  # Unread, it would be logged, with any caller's text in it.

        # A thread cannot be stopped, so a caller that hangs up keeps it until the work has ended.
        running.add_done_callback(end)
        return await asyncio.shield(running)

    def close(self) -> None:
        for executor in self._executors.values():
            executor.shutdown(cancel_futures=True)
