"""An engine and the recognizer in this process."""

import math
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterator, Sequence
from contextlib import aclosing, closing, contextmanager
from typing import IO

from paraserve.engine.engine import Engine
from paraserve.limits.counters import SharedCounters
from paraserve.metrics import Metrics
from paraserve.recognition.service import Service
from paraserve.runtime.device import gpu_bytes_used
from paraserve.settings import EngineOptions, Limits
from paraserve.types import Config, LiveOptions, ModelInfo, Packet, Progress, Transcript, Update

# A program's own files compete with no one, so none is refused.
_UNLIMITED = Limits(
    queued_seconds=10**9, audio_hours=math.inf, memory_mb=10**9, requests=10**9, upload_mb=10**9
)


@contextmanager
def open_engine(
    models: Sequence[str], options: EngineOptions, metrics: Metrics, on_loss: Callable[[], None]
) -> Iterator[Engine]:
    with closing(Engine(models, options, metrics.record_batch, None, on_loss)) as engine:
        metrics.watch(engine.descriptions, engine.depths)
        if engine.on_gpu:
            metrics.gpu_bytes.set_function(gpu_bytes_used)
        yield engine


@contextmanager
def open_service(models: Sequence[str], options: EngineOptions) -> Iterator[Service]:
    """For a command, or a `LocalClient`."""
    metrics = Metrics()
    with (
        open_engine(models, options, metrics, lambda: None) as engine,
        closing(Service(engine, _UNLIMITED, SharedCounters(), metrics)) as service,
    ):
        yield service


class LocalBackend:
    """`AsyncClient`'s methods on a service in this process. Each is a call with its own lease."""

    def __init__(self, service: Service) -> None:
        self._service = service

    async def models(self) -> list[ModelInfo]:
        with self._service.open_call() as recognizer:
            return await recognizer.models()

    async def recognize(self, audio: bytes | IO[bytes], config: Config) -> Transcript:
        with self._service.open_call() as recognizer:
            return await recognizer.recognize(audio, config)

    async def recognize_with_progress(
        self, audio: IO[bytes], config: Config
    ) -> AsyncGenerator[Progress]:
        with self._service.open_call() as recognizer:
            async with aclosing(recognizer.recognize_with_progress(audio, config)) as reports:
                async for progress in reports:
                    yield progress

    async def stream(
        self, packets: AsyncIterable[Packet], config: Config, options: LiveOptions
    ) -> AsyncGenerator[Update]:
        with self._service.open_call() as recognizer:
            async with aclosing(recognizer.stream(packets, config, options)) as updates:
                async for update in updates:
                    yield update
