"""Threads for the work that must stay off the event loop, and each caller's part of them."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar
from weakref import WeakValueDictionary

from paraserve.process import name_this_thread, to_its_end, usable_cores

T = TypeVar("T")

# How many recordings of one caller are read from the network at once.
_READS_PER_CALLER = 2


class Throttle:
    """Lets each caller do something only a few times at once."""

    def __init__(self, at_once: int) -> None:
        self._at_once = at_once
        # A semaphore lasts while it is held or waited for, so past callers take no memory.
        self._semaphores: WeakValueDictionary[int, asyncio.Semaphore] = WeakValueDictionary()

    def of(self, caller: int) -> asyncio.Semaphore:
        semaphore = self._semaphores.get(caller)
        if semaphore is None:
            semaphore = self._semaphores[caller] = asyncio.Semaphore(self._at_once)
        return semaphore


class ThreadPool:
    """One caller can fill at most half of it."""

    def __init__(self, threads_per_caller: int) -> None:
        self._executor = ThreadPoolExecutor(
            2 * threads_per_caller, initializer=name_this_thread, initargs=("audio",)
        )
        self._throttle = Throttle(threads_per_caller)

    async def run(self, caller: int, work: Callable[[], T]) -> T:
        semaphore = self._throttle.of(caller)
        await semaphore.acquire()
        running = asyncio.get_running_loop().run_in_executor(self._executor, work)
        # A thread cannot be stopped, so a caller that hangs up keeps it until the work has ended.
        running.add_done_callback(lambda _: semaphore.release())
        return await to_its_end(running)

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)


class Threads:
    """Live streams, short requests and bulk work have a pool each, so none waits for another."""

    def __init__(self) -> None:
        per_caller = max(1, min(4, usable_cores() // 2))
        self.live = ThreadPool(per_caller)
        self.short = ThreadPool(per_caller)
        self.bulk = ThreadPool(per_caller)
        self.reads = Throttle(_READS_PER_CALLER)
        self.starts = Throttle(per_caller)

    def close(self) -> None:
        for pool in (self.live, self.short, self.bulk):
            pool.close()
