"""An event loop on a thread of its own, through which `LocalClient` runs asynchronous work."""

import asyncio
import atexit
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any, TypeVar

from paraserve import process
from paraserve.errors import IdleError, UnavailableError

_T = TypeVar("_T")
_CLOSED = "This LocalClient has been closed."


class LoopThread:
    def __init__(self, release: Callable[[], None]) -> None:
        """`release` frees what the work uses. It is called once, after all work has ended."""
        self._release = release
        self._loop = asyncio.new_event_loop()
        self._closed = False
        # Without it, work could reach a loop that has just stopped, and its caller wait for ever.
        self._closing_lock = threading.RLock()
        self._generators: set[AsyncGenerator[Any]] = set()
        """Those that have begun and are not closed yet."""
        self._unawaited: set[asyncio.Task[None]] = set()
        self._thread = process.start_thread("client", self._serve)
        # A thread that is inside ONNX Runtime when the interpreter ends aborts the process.
        atexit.register(self.close)

    def run(self, work: Coroutine[Any, Any, _T]) -> _T:
        """Waits for the result. Raises `UnavailableError` if the loop is closed first."""
        try:
            return self._wait_for(work)
        except Exception as error:
            if threading.current_thread().daemon and _program_is_ending(error):
                # This ends the thread in silence. A traceback, if printed while the interpreter
                # closes standard error, would abort the process.
                raise SystemExit from None
            raise

    def iterate(self, results: AsyncGenerator[_T], timeout: float | None = None) -> Generator[_T]:
        """Gives the results of a generator that runs on the loop. `timeout` is for all of them."""
        deadline = None if timeout is None else self._loop.time() + timeout
        # After Ctrl-C, the generator cannot be closed until its cancelled step has ended.
        one_at_a_time = asyncio.Lock()

        async def step() -> _T | None:
            self._generators.add(results)
            try:
                async with one_at_a_time, asyncio.timeout_at(deadline):
                    return await anext(results, None)
            except TimeoutError:
                raise IdleError(f"The call took over {timeout:g} s.") from None

        async def end() -> None:
            async with one_at_a_time:
                await results.aclose()
            self._generators.discard(results)

        try:
            while (result := self.run(step())) is not None:
                yield result
        finally:
            # The garbage collector can run this on any thread, even one that `end` needs.
            # So it neither waits nor takes a lock.
            with suppress(RuntimeError):  # The loop has closed, and so has the generator.
                self._loop.call_soon_threadsafe(self._start, end)

    def close(self) -> None:
        """Cancels the work in progress, and waits until all is released."""
        with self._closing_lock:
            if not self._closed:
                self._closed = True
                self._loop.call_soon_threadsafe(self._loop.stop)
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _wait_for(self, work: Coroutine[Any, Any, _T]) -> _T:
        with self._closing_lock:
            if self._closed:
                work.close()
                raise UnavailableError(_CLOSED)
            running = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return running.result()
        except CancelledError:
            raise UnavailableError(_CLOSED) from None
        finally:
            running.cancel()  # After Ctrl-C.

    def _start(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        if not self._closed:
            task = self._loop.create_task(work())  # If it fails, asyncio logs the error.
            self._unawaited.add(task)
            task.add_done_callback(self._unawaited.discard)

    def _serve(self) -> None:
        try:
            self._loop.run_forever()
        finally:
            with self._closing_lock:
                self._closed = True  # If the loop failed, callers must not wait for it either.
            self._loop.run_until_complete(self._end_all_work())
            self._release()
            self._loop.close()
            atexit.unregister(self.close)

    async def _end_all_work(self) -> None:
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        # These close the generators inside them. asyncio alone would close all at once, and fail.
        await asyncio.gather(*(each.aclose() for each in self._generators), return_exceptions=True)
        await self._loop.shutdown_asyncgens()


def _program_is_ending(error: Exception) -> bool:
    """Thread pools refuse work a moment before the main thread counts as ended."""
    pool_refused = isinstance(error, RuntimeError) and "cannot schedule new futures" in str(error)
    return pool_refused or not threading.main_thread().is_alive()
