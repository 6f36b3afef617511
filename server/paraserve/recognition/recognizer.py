"""Checks requests, picks their models and admits them."""

import io
from collections.abc import AsyncGenerator, AsyncIterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, aclosing, closing, contextmanager
from typing import IO

from paraserve.errors import InvalidRequestError
from paraserve.messages.arrays import SAMPLE_RATE
from paraserve.messages.jobs import EnginePort
from paraserve.metrics import Metrics
from paraserve.process import name_this_thread, usable_cores
from paraserve.recognition.admission import Admission, SharedCounters
from paraserve.recognition.live import LiveStream
from paraserve.recognition.model_client import ModelClient
from paraserve.recognition.recording import Recording
from paraserve.recognition.routing import Route, describe, route
from paraserve.recognition.transcriber import Transcriber
from paraserve.recognition.upload import Upload
from paraserve.settings import Limits
from paraserve.types import Config, Finalise, LiveOptions, ModelInfo, Transcript, Update

_LIVE_RANGES = {"end_silence_ms": (100, 10_000), "max_sentence_ms": (1_000, 30_000)}


class Recognizer:
    def __init__(
        self, engine: EnginePort, limits: Limits, counters: SharedCounters, metrics: Metrics
    ) -> None:
        self._models = [ModelClient(engine, description) for description in engine.descriptions]
        self._metrics = metrics
        self._admission = Admission(limits, engine.descriptions, counters)
        self._executor = ThreadPoolExecutor(
            min(4, usable_cores()), initializer=name_this_thread, initargs=("audio",)
        )
        for name, budget in self._admission.budgets.items():
            metrics.saturation.labels(name).set_function(budget.own_share)
        for name in ("requests", "streams"):
            metrics.active.labels(name).set_function(self._admission.budgets[name].own)

    async def models(self) -> list[ModelInfo]:
        return describe(self._models)

    def describe_limits(self) -> str:
        chosen, admission = self.route(Config()), self._admission
        finals, interims = chosen.finals.description, chosen.interims.description
        return (
            f"Limits: {admission.most_streams(finals, interims)} live streams on {finals.name},"
            f" {admission.requests.limit} recordings,"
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
            transcriber = await Transcriber.open(chosen, self._executor)
            recording = Recording(file, transcriber, admission.limits.audio_hours, admission.queue)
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
                interims = chosen.interims.description if options.interim_results else None
                admitted.enter_context(
                    self._admission.admit_stream(chosen.finals.description, interims)
                )

            transcriber = await Transcriber.open(chosen, self._executor)
            live = LiveStream(transcriber, options, self._metrics, admit_track)
            async with aclosing(live.updates(packets)) as updates:
                async for update in updates:
                    yield update

    def route(self, config: Config) -> Route:
        return route(config, self._models)

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)
