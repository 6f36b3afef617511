"""Checks requests, picks their models and admits them."""

import io
from collections.abc import AsyncGenerator, AsyncIterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from typing import IO

from paraserve.config import Config, Finalise, LiveOptions
from paraserve.cores import usable_cores
from paraserve.errors import InvalidRequestError
from paraserve.jobs import EnginePort
from paraserve.metrics import Metrics
from paraserve.recognition.link import ModelLink
from paraserve.recognition.live import LiveStream
from paraserve.recognition.recording import Recording
from paraserve.recognition.routing import Route, route
from paraserve.results import ModelInfo, Transcript, Update
from paraserve.scheduling.admission import Admission
from paraserve.threads import name_this_thread

_LIVE_RANGES = {"end_silence_ms": (100, 10_000), "max_sentence_ms": (1_000, 30_000)}


class Recognizer:
    def __init__(
        self, engine: EnginePort, requests: Admission, streams: Admission, metrics: Metrics
    ) -> None:
        self._links = [ModelLink(engine, card) for card in engine.cards]
        self._metrics = metrics
        self._requests, self._streams = requests, streams
        self._executor = ThreadPoolExecutor(
            min(4, usable_cores()), initializer=name_this_thread, initargs=("audio",)
        )
        for admission in (requests, streams):
            metrics.active.labels(admission.what).set_function(admission.active)

    async def models(self) -> list[ModelInfo]:
        return [link.info for link in self._links]

    async def recognize(self, audio: bytes | IO[bytes], config: Config) -> Transcript:
        chosen, file = self.route(config), io.BytesIO(audio) if isinstance(audio, bytes) else audio
        with self._requests.admit():
            recording = Recording(file, chosen.config, chosen.finals)
            transcript = await recording.transcribe(self._executor)
        self._metrics.stage_seconds.labels("audio").observe(recording.decode_seconds)
        self._metrics.audio_seconds.labels(transcript.model).inc(transcript.audio_seconds)
        return transcript

    async def stream(
        self, packets: AsyncIterable[bytes | Finalise], config: Config, options: LiveOptions
    ) -> AsyncGenerator[Update]:
        for name, (lowest, highest) in _LIVE_RANGES.items():
            if not lowest <= getattr(options, name) <= highest:
                raise InvalidRequestError(f"{name} must be {lowest} to {highest}.")
        chosen = self.route(config)
        count_seconds = self._metrics.audio_seconds.labels(chosen.finals.info.name).inc
        live = LiveStream(chosen, options, self._executor, count_seconds)
        with self._streams.admit():
            async with aclosing(live.updates(packets)) as updates:
                async for update in updates:
                    yield update

    def route(self, config: Config) -> Route:
        return route(config, self._links)

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)
