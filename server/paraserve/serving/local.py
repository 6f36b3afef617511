"""An engine and the recognizer in this process."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager

from paraserve.engine.engine import Engine
from paraserve.metrics import Metrics
from paraserve.recognition.admission import SharedCounters
from paraserve.recognition.recognizer import Recognizer
from paraserve.runtime.device import gpu_bytes_used
from paraserve.settings import EngineOptions, Limits

# A command's own files compete with no one, so none is refused.
_UNLIMITED = Limits(queued_seconds=10**9, audio_hours=math.inf)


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
def open_recognizer(
    models: Sequence[str],
    options: EngineOptions,
    metrics: Metrics | None = None,
    limits: Limits = _UNLIMITED,
    on_loss: Callable[[], None] = lambda: None,
) -> Iterator[Recognizer]:
    metrics = metrics or Metrics()
    with (
        open_engine(models, options, metrics, on_loss) as engine,
        closing(Recognizer(engine, limits, SharedCounters(), metrics)) as recognizer,
    ):
        yield recognizer
