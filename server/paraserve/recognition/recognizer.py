"""One call's way to the models: checks its requests, picks their models and admits them."""

import asyncio
import io
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterator, Sequence
from contextlib import ExitStack, aclosing, closing, contextmanager
from typing import IO

from paraserve.audio.warnings import Warnings
from paraserve.limits.lease import MESSAGE_FRACTION, Hold, Lease
from paraserve.messages.jobs import Priority
from paraserve.metrics import Metrics
from paraserve.recognition.live.stream import LiveStream, check_options
from paraserve.recognition.model_client import ModelClient
from paraserve.recognition.recording.recording import Recording
from paraserve.recognition.recording.upload import Upload
from paraserve.recognition.routing import Route, describe, route
from paraserve.recognition.transcriber import Transcriber
from paraserve.types import (
    Config,
    LiveOptions,
    ModelInfo,
    Packet,
    Progress,
    Transcript,
    Update,
)

Source = bytes | IO[bytes] | Upload


class Recognizer:
    def __init__(self, models: Sequence[ModelClient], lease: Lease, metrics: Metrics) -> None:
        self.lease = lease
        self._models = models
        self._metrics = metrics

    async def models(self) -> list[ModelInfo]:
        return describe(self._models)

    @contextmanager
    def upload(self) -> Iterator[Upload]:
        """Admits a recording before its bytes arrive. Pass the result to `recognize`."""
        with self._admit_request(), closing(Upload(self.lease)) as upload:
            yield upload

    async def recognize(
        self, audio: Source, config: Config, report: Callable[[Progress], None] | None = None
    ) -> Transcript:
        transcriber = self._transcriber(config)
        with ExitStack() as admitted:
            file: IO[bytes]
            if isinstance(audio, Upload):
                file = audio.file
                file.seek(0)
            else:
                admitted.enter_context(self._admit_request())
                if isinstance(audio, bytes):
                    # Closing it also stops a decoder whose caller has gone.
                    audio = admitted.enter_context(io.BytesIO(audio))
                file = audio
            self.lease.priority = Priority.FILE
            warnings = Warnings()
            memory = admitted.enter_context(self.lease.hold(self.lease.budgets.memory))
            transcriber = await transcriber.with_hotwords(config.hotwords, memory, warnings)
            recording = Recording(file, transcriber, warnings, report)
            transcript = await recording.transcribe()
        self._metrics.stage_seconds.labels("audio").observe(recording.decode_seconds)
        seconds = transcript.audio_seconds * max(1, len(transcript.channel_texts))
        self._metrics.audio_seconds.labels(transcript.model).inc(seconds)
        return transcript

    async def recognize_with_progress(
        self, audio: Source, config: Config
    ) -> AsyncGenerator[Progress]:
        """A slow reader does not hold up the work."""
        reports: asyncio.Queue[Progress | None] = asyncio.Queue()
        work = asyncio.create_task(self.recognize(audio, config, reports.put_nowait))
        work.add_done_callback(lambda _: reports.put_nowait(None))
        try:
            while progress := await reports.get():
                yield progress
            transcript = work.result()
            yield Progress([], transcript.audio_seconds, 1, transcript)
        finally:
            work.cancel()
            await asyncio.gather(work, return_exceptions=True)

    async def stream(
        self, packets: AsyncIterable[Packet], config: Config, options: LiveOptions
    ) -> AsyncGenerator[Update]:
        check_options(options)
        live = LiveStream(self._transcriber(config), options, self._metrics)
        async with aclosing(live.updates(packets)) as updates:
            async for update in updates:
                yield update

    def route(self, config: Config) -> Route:
        return route(config, self._models)

    def check_room(self) -> None:
        """Refuses a recording that would be refused whatever its size."""
        budgets = self.lease.budgets
        self.lease.check(budgets.requests)
        self.lease.check(budgets.queue)
        self.lease.check(budgets.memory, fraction=MESSAGE_FRACTION)

    def _admit_request(self) -> Hold:
        budgets = self.lease.budgets
        self.lease.check(budgets.queue)
        return self.lease.hold(budgets.requests, 1)

    def _transcriber(self, config: Config) -> Transcriber:
        chosen = self.route(config)
        self.lease.usage.model = chosen.finals.description.name
        return Transcriber(chosen, self.lease)
