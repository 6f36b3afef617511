"""Gives tasks an owner: they end with a block of code, and their failure ends that block."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from traceback import clear_frames
from typing import TypeVar

T = TypeVar("T")


@asynccontextmanager
async def task_group() -> AsyncIterator[asyncio.TaskGroup]:
    """A `TaskGroup` that raises its first error as it is, so that the error keeps its status."""
    # The error must end up in no reference cycle, which would keep its call's audio until the next
    # collection. So the group's frames are cleared, and neither a handler nor a variable has it.
    errors: list[BaseException] = []
    try:
        async with asyncio.TaskGroup() as group:
            yield group
    except BaseExceptionGroup as failures:
        errors.append(failures.exceptions[0])
        clear_frames(failures.__traceback__)
    if errors:
        raise errors.pop()


async def gather(steps: list[Awaitable[T]]) -> list[T]:
    """Runs the steps side by side. If one fails, the others are cancelled."""
    if len(steps) == 1:  # The usual case needs no task.
        return [await steps[0]]
    tasks = [asyncio.ensure_future(step) for step in steps]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
