"""Tasks that belong to a block of code. They end with it, and their failure ends it."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from paraserve.errors import UnavailableError
from paraserve.tasks import task_group

log = logging.getLogger(__name__)


@asynccontextmanager
async def in_background(name: str, work: Callable[[], Awaitable[object]]) -> AsyncIterator[None]:
    """Runs `work` for as long as the block lasts.

    If `work` ends first, for any reason, the block is cancelled and raises `UnavailableError`.
    `name` starts that error's message.
    """

    async def run() -> None:
        try:
            await work()
        except (Exception, asyncio.CancelledError):
            if task.cancelling():
                raise  # The block has ended.
            log.exception("%s failed.", name)
        raise UnavailableError(f"{name} has stopped; start the server again.")

    async with task_group() as group:
        task: asyncio.Task[None] = group.create_task(run(), name=name)
        yield
        task.cancel()
