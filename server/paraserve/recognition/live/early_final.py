"""A sentence decoded before its pause is over. The result is the one that it would get after."""

import asyncio
from dataclasses import dataclass

from paraserve.errors import ParaserveError
from paraserve.messages.arrays import Floats
from paraserve.messages.description import ModelDescription, ModelKind
from paraserve.messages.jobs import Tokens
from paraserve.recognition.decoder import Take
from paraserve.recognition.transcriber import Transcriber

# Seconds that a model takes for a second of audio. A faster one gains nothing by starting early.
_MIN_COST = 0.005


def gains_from_early_finals(model: ModelDescription) -> bool:
    is_slow = model.device == "cpu" and model.cost * model.parallelism >= _MIN_COST
    return is_slow and model.kind is not ModelKind.STREAMING


@dataclass(frozen=True)
class SentenceAudio:
    """What an offline model is given for a sentence."""

    start: int
    samples: Floats
    before: Floats
    """The track's latest speech, if a pause lies between that and this."""

    @property
    def span(self) -> tuple[int, int]:
        return self.start, self.start + len(self.samples)

    @property
    def take(self) -> Take:
        return Take(self.samples, self.before)


class EarlyFinal:
    def __init__(
        self, tasks: asyncio.TaskGroup, transcriber: Transcriber, audio: SentenceAudio
    ) -> None:
        self.span = audio.span
        self._task = tasks.create_task(_decode(transcriber, audio))

    @property
    def was_refused(self) -> bool:
        return self._task.done() and self._task.result() is None

    async def tokens(self) -> Tokens | None:
        """None if it is refused."""
        return await self._task

    def cancel(self) -> None:
        self._task.cancel()


async def _decode(transcriber: Transcriber, audio: SentenceAudio) -> Tokens | None:
    try:
        return await transcriber.decode(audio.take, optional=True)
    except ParaserveError:  # The engine is busy. Any other failure will come again for the final.
        return None
