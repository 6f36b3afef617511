"""The event loop: the fastest that the platform has, with few pauses."""

import asyncio
import gc
import sys
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


def run(main: Coroutine[Any, Any, T]) -> T:
    if sys.platform == "win32":
        return asyncio.run(main)
    import uvloop

    return uvloop.run(main)


def settle_garbage_collector() -> None:
    """Call after start-up. Full collections stall every stream, so they get rarer and smaller."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
