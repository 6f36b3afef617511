"""Threads that `top -H` and profilers can tell apart."""

import contextlib
import threading
from collections.abc import Callable
from pathlib import Path


def name_this_thread(name: str) -> None:
    with contextlib.suppress(OSError):  # Only Linux has this file.
        Path("/proc/thread-self/comm").write_text(name)


def start(name: str, work: Callable[..., None], *arguments: object) -> threading.Thread:
    def run() -> None:
        name_this_thread(name)
        work(*arguments)

    thread = threading.Thread(target=run, name=name, daemon=True)
    thread.start()
    return thread
