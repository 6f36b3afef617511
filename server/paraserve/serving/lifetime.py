"""Keeps a server running, and acts on the signals that stop it or reload its keys."""

import asyncio
import logging
import signal
import sys
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path

from paraserve import process
from paraserve.api.keys import read_keys
from paraserve.api.ports import Running
from paraserve.errors import SetupError, UnavailableError
from paraserve.serving.background import in_background
from paraserve.settings import ServerOptions

log = logging.getLogger(__name__)

_STOP_SIGNALS = signal.SIGINT, signal.SIGTERM


class Lifetime:
    """Create it before anything slow, since it takes over the signals."""

    def __init__(self, keys_file: Path | None) -> None:
        self._keys_file = keys_file
        self._stop = asyncio.Event()
        self._reload = asyncio.Event()
        process.exit_on(*_STOP_SIGNALS)  # There are no calls to finish while models load.
        if sys.platform != "win32":
            # No loop runs yet, so this only notes the request for later.
            signal.signal(signal.SIGHUP, lambda *_: self._reload.set())

    async def run(
        self, server: AbstractAsyncContextManager[Running], options: ServerOptions
    ) -> None:
        """Returns once a signal has stopped the server, and its open calls have ended."""
        loop = asyncio.get_running_loop()
        if sys.platform != "win32":
            loop.add_signal_handler(signal.SIGHUP, self._reload.set)
        async with (
            server as running,
            in_background("The reloading of keys", partial(self._keep_reloading, running)),
        ):
            for number in _STOP_SIGNALS:
                signal.signal(number, lambda *_: loop.call_soon_threadsafe(self._stop.set))
            process.settle()
            running.announce(options)
            try:
                await process.first_of(self._stop, running.lost)
            finally:
                process.exit_on(*_STOP_SIGNALS)  # A second signal does not wait for open calls.
            log.info("Stopping: open calls have %g s to finish.", options.drain_seconds)
        log.info("Stopped.")
        if running.lost.is_set():
            raise UnavailableError("The GPU failed; start the server again.")

    async def _keep_reloading(self, running: Running) -> None:
        while True:
            await self._reload.wait()
            self._reload.clear()
            if not self._keys_file:
                log.warning("SIGHUP is ignored: there is no --api-keys-file to read again.")
                continue
            try:
                keys = await asyncio.to_thread(read_keys, self._keys_file)
            except SetupError as error:
                log.error("The API keys stay as they were. %s", error)
                continue
            running.replace_keys(keys)
            log.info("Reloaded the API keys: %d.", len(keys))
