"""An engine and the recognizer in this process."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager

from paraserve.engine.engine import Engine
from paraserve.metrics import Metrics
from paraserve.recognition.budgets import SharedCounters
from paraserve.recognition.service import Service
from paraserve.runtime.device import gpu_bytes_used
from paraserve.settings import EngineOptions, Limits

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
