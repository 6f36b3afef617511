"""A sentence decoded before its pause is over. The result is the one that it would get after."""

import asyncio

from paraserve.errors import ParaserveError
from paraserve.messages.jobs import Tokens
from paraserve.recognition.decoder import Take
from paraserve.recognition.live.endpointer import Spoken
from paraserve.recognition.transcriber import Transcriber


class Guess:
    def __init__(self, transcriber: Transcriber, spoken: Spoken) -> None:
        self._span = spoken.span
        self._task = asyncio.create_task(self._decode(transcriber, spoken))

    def holds_for(self, spoken: Spoken) -> bool:
        refused = self._task.done() and self._task.result() is None
        return spoken.span == self._span and not refused

    async def tokens(self) -> Tokens | None:
        return await self._task

    def cancel(self) -> None:
        self._task.cancel()

    async def _decode(self, transcriber: Transcriber, spoken: Spoken) -> Tokens | None:
        try:
            return await transcriber.decode(Take(spoken.samples, spoken.before), optional=True)
        except ParaserveError:  # The engine is busy. Any other failure will come again.
            return None
