"""Checks requests, picks their models and admits them."""

import io
from collections.abc import AsyncGenerator, AsyncIterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, aclosing, closing, contextmanager
from typing import IO

from paraserve.arrays import SAMPLE_RATE
from paraserve.config import Config, Finalise, LiveOptions
from paraserve.cores import usable_cores
from paraserve.errors import InvalidRequestError
from paraserve.jobs import EnginePort
from paraserve.metrics import Metrics
from paraserve.options import Limits
from paraserve.recognition.link import ModelLink
from paraserve.recognition.live import LiveStream
from paraserve.recognition.recording import Recording
from paraserve.recognition.routing import Route, describe, route
from paraserve.recognition.upload import Upload
from paraserve.recognition.writing import Writer
from paraserve.results import ModelInfo, Transcript, Update
from paraserve.scheduling.admission import Admission, Seat
from paraserve.threads import name_this_thread

_LIVE_RANGES = {"end_silence_ms": (100, 10_000), "max_sentence_ms": (1_000, 30_000)}


class Recognizer:
    def __init__(self, engine: EnginePort, limits: Limits, seat: Seat, metrics: Metrics) -> None:
        self._links = [ModelLink(engine, card) for card in engine.cards]
        self._metrics = metrics
        self._admission = Admission(limits, engine.cards, seat)
        self._executor = ThreadPoolExecutor(
            min(4, usable_cores()), initializer=name_this_thread, initargs=("audio",)
        )
        metrics.watch_limits(self._admission)

    async def models(self) -> list[ModelInfo]:
        return describe(self._links)

    def describe_limits(self) -> str:
        chosen, admission = self.route(Config()), self._admission
        return (
            f"Limits: {admission.most_streams(chosen.finals.card, chosen.interims.card)} live"
            f" streams on {chosen.finals.info.name}, {admission.requests.limit} recordings,"
            f" {admission.queue.limit // SAMPLE_RATE} s of queued audio."
        )

    @contextmanager
    def upload(self) -> Iterator[Upload]:
        """Admits a recording before its bytes arrive. Pass the result to `recognize`."""
        admission = self._admission
        admission.queue.check(0)
        with admission.requests.admit(), closing(Upload(admission.limits.upload_mb)) as upload:
            yield upload

    async def recognize(self, audio: bytes | IO[bytes] | Upload, config: Config) -> Transcript:
        chosen, admission = self.route(config), self._admission
        with ExitStack() as admitted:
            file: IO[bytes]
            if isinstance(audio, Upload):
                (file := audio.file).seek(0)
            else:
                admitted.enter_context(admission.requests.admit())
                file = io.BytesIO(audio) if isinstance(audio, bytes) else audio
            if isinstance(audio, bytes):
                admitted.enter_context(admission.messages.admit(len(audio)))
            writer = await Writer.open(chosen, self._executor)
            recording = Recording(file, writer, admission.limits.audio_hours, admission.queue)
            transcript = await recording.transcribe()
        self._metrics.stage_seconds.labels("audio").observe(recording.decode_seconds)
        seconds = transcript.audio_seconds * max(1, len(transcript.channel_texts))
        self._metrics.audio_seconds.labels(transcript.model).inc(seconds)
        return transcript

    async def stream(
        self, packets: AsyncIterable[bytes | Finalise], config: Config, options: LiveOptions
    ) -> AsyncGenerator[Update]:
        for name, (lowest, highest) in _LIVE_RANGES.items():
            if not lowest <= getattr(options, name) <= highest:
                raise InvalidRequestError(f"{name} must be {lowest} to {highest}.")
        chosen = self.route(config)
        with ExitStack() as admitted:

            def admit_track() -> None:
                cards = chosen.finals.card, chosen.interims.card
                admitted.enter_context(self._admission.admit_stream(*cards))

            writer = await Writer.open(chosen, self._executor)
            live = LiveStream(writer, options, self._metrics, admit_track)
            async with aclosing(live.updates(packets)) as updates:
                async for update in updates:
                    yield update

    def route(self, config: Config) -> Route:
        return route(config, self._links)

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)
