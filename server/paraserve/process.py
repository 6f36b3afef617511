"""What a long-running process needs from its host: cores, threads, an event loop and memory."""

import asyncio
import contextlib
import ctypes
import gc
import logging
import math
import os
import platform
import signal
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from pathlib import Path
from typing import Any, TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")

_CGROUP_LIMIT = Path("/sys/fs/cgroup/cpu.max")
# glibc's numbers for the options of `mallopt`.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8
_KEPT_BYTES = 32 << 20
_COLLECT_SECONDS = 10
_PAGES = Path("/proc/self/statm")
_PR_SET_PDEATHSIG = 1
_MAX_DESCRIPTORS = 65_536

other_heaps: list[Callable[[], object]] = []
"""For each library that keeps freed memory itself, what makes it let go."""


def usable_cores() -> int:
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cores = visible or 1
    if _CGROUP_LIMIT.exists():
        quota, period = _CGROUP_LIMIT.read_text().split()
        if quota != "max":
            return min(cores, math.ceil(int(quota) / int(period)))
    return cores


def name_this_thread(name: str) -> None:
    """For `top -H` and profilers."""
    with contextlib.suppress(OSError):  # Only Linux has this file.
        Path("/proc/thread-self/comm").write_text(name)


def start_thread(name: str, work: Callable[..., None], *arguments: object) -> threading.Thread:
    def run() -> None:
        name_this_thread(name)
        work(*arguments)

    thread = threading.Thread(target=run, name=name, daemon=True)
    thread.start()
    return thread


def run_loop(main: Coroutine[Any, Any, T]) -> T:
    if sys.platform == "win32":
        return asyncio.run(main)
    import uvloop

    return uvloop.run(main)


def to_its_end(work: Awaitable[T]) -> asyncio.Future[T]:
    """Cancelling the result leaves the work running. A failure is then dropped, not logged."""
    running = asyncio.ensure_future(work)
    running.add_done_callback(_drop_failure)
    return asyncio.shield(running)


def _drop_failure(finished: asyncio.Future[Any]) -> None:
    if not finished.cancelled():
        finished.exception()  # asyncio logs only an error that no one has asked for.


async def first_of(*events: asyncio.Event) -> None:
    waits = [asyncio.create_task(event.wait()) for event in events]
    try:
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()


async def readable(descriptor: int) -> None:
    loop, event = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, event.set)
    try:
        await event.wait()
    finally:
        loop.remove_reader(descriptor)
        # uvloop leaves it non-blocking, and a pipe's reader expects whole messages.
        os.set_blocking(descriptor, True)


def return_freed() -> None:
    """Loading and long utterances leave holes in the heap, which glibc keeps unless asked."""
    for shrink in other_heaps:
        shrink()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def private_bytes() -> int:
    """Resident memory, less mapped files such as weights. 0 on systems other than Linux."""
    if sys.platform != "linux":
        return 0
    _, resident, shared, *_ = map(int, _PAGES.read_bytes().split())
    return (resident - shared) * os.sysconf("SC_PAGESIZE")


def raise_descriptor_limit() -> int:
    """Gives the new limit. The usual 1,024 is there only for programs that use `select`."""
    if sys.platform == "win32":
        return _MAX_DESCRIPTORS
    import resource

    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MAX_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _MAX_DESCRIPTORS)
    with contextlib.suppress(ValueError):  # macOS has a lower limit than it reports.
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def exit_on(*signals: signal.Signals) -> None:
    """Makes each signal end the process at once, with the status that a shell reports for it.

    The default action is not enough: Linux skips it for a container's first process.
    """
    for number in signals:
        signal.signal(number, lambda received, _: os._exit(128 + received))


def die_with_parent() -> None:
    """Linux then ends this process even if it is hung."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def tune_allocator() -> None:
    if platform.libc_ver()[0] == "glibc":
        set_option = ctypes.CDLL(None).mallopt
        # Otherwise each request's buffers go back to the system, and fault in page by page.
        set_option(_M_TRIM_THRESHOLD, _KEPT_BYTES)
        set_option(_M_MMAP_THRESHOLD, _KEPT_BYTES)


def share_one_heap() -> None:
    """A heap for each thread would keep tens of megabytes, and under the GIL be no faster."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def settle() -> None:
    """Call after start-up. Collections stall every stream, so they skip what exists by now.

    They also go by the clock: Python counts objects, and a few can hold megabytes of audio.
    """
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
    start_thread("collector", _keep_collecting)


def _keep_collecting() -> None:
    while True:
        time.sleep(_COLLECT_SECONDS)
        try:
            gc.collect()
            return_freed()
        except Exception:
            log.exception("Freed memory was not returned; trying again in %d s.", _COLLECT_SECONDS)
