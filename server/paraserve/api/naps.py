"""Lets a worker with many streams handle their packets several at a time.

Waking for a packet costs more than the packet does. So when such a worker has nothing to do, it
sleeps for 10 ms, whatever arrives meanwhile.
"""

import asyncio
import time
from collections.abc import Callable

_FEWEST_STREAMS = 32
_NAP_SECONDS, _AWAKE_SECONDS, _RECHECK_SECONDS = 0.01, 0.001, 0.5


async def nap_while_busy(count_streams: Callable[[], int]) -> None:
    while True:
        if count_streams() < _FEWEST_STREAMS:
            await asyncio.sleep(_RECHECK_SECONDS)
            continue
        started, worked = time.monotonic(), time.thread_time()
        await asyncio.sleep(_AWAKE_SECONDS)
        if time.thread_time() - worked < (time.monotonic() - started) / 2:
            time.sleep(_NAP_SECONDS)  # noqa: ASYNC251
