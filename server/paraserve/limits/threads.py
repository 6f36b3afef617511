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


class Lane:
    """A throttled way into a thread pool."""

    def __init__(self, pool: ThreadPoolExecutor, threads_per_caller: int) -> None:
        self._pool = pool
        self._throttle = Throttle(threads_per_caller)

    async def run(self, caller: int, work: Callable[[], T]) -> T:
        semaphore = self._throttle.of(caller)
        await semaphore.acquire()
        running = asyncio.get_running_loop().run_in_executor(self._pool, work)
        # A thread cannot be stopped, so a caller that hangs up keeps it until the work has ended.
        running.add_done_callback(lambda _: semaphore.release())
        return await to_its_end(running)


class Threads:
    """One pool for live work and one for files. A caller can fill at most half of each.

    Its half of the files' pool is in two lanes, so its short requests never wait for its long ones.
    """

    def __init__(self) -> None:
        per_caller = max(1, min(4, usable_cores() // 2))
        self._live_pool = _new_pool(2 * per_caller)
        self._file_pool = _new_pool(4 * per_caller)
        self.live = Lane(self._live_pool, per_caller)
        self.file = Lane(self._file_pool, per_caller)
        self.bulk = Lane(self._file_pool, per_caller)
        self.reads = Throttle(_READS_PER_CALLER)
        self.starts = Throttle(per_caller)

    def close(self) -> None:
        self._live_pool.shutdown(cancel_futures=True)
        self._file_pool.shutdown(cancel_futures=True)


def _new_pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, initializer=name_this_thread, initargs=("audio",))
