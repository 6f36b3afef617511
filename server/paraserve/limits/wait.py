"""A wait for a client, which can be measured and cut short without a timer of its own."""

import asyncio
import time
from collections.abc import Awaitable
from typing import Any, TypeVar

from paraserve.errors import ParaserveError

T = TypeVar("T")


class Wait:
    """For one task at a time."""

    def __init__(self) -> None:
        self._task: asyncio.Task[Any] | None = None
        self._since = 0.0
        self._error: ParaserveError | None = None

    @property
    def is_waiting(self) -> bool:
        return self._task is not None

    def seconds(self, now: float) -> float:
        return now - self._since if self._task else 0

    async def wait(self, work: Awaitable[T]) -> T:
        task = self._task = asyncio.current_task()
        self._since = time.monotonic()
        try:
            return await work
        except asyncio.CancelledError:
            # If anyone else has cancelled the task as well, it stays cancelled.
            if self._error and task and task.uncancel() == 0:
                raise self._error from None
            raise
        finally:
            self._task = None
            self._error = None

    def interrupt(self, error: ParaserveError) -> None:
        """The wait that is under way, if any, raises `error`."""
        if self._task and not self._error:
            self._error = error
            self._task.cancel()
