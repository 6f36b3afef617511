"""An engine and the recognition core in this process."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from paraserve.engine import Engine
from paraserve.metrics import Metrics
from paraserve.options import EngineOptions, ServerOptions
from paraserve.recognition.recognizer import Limits, Recognizer


@contextmanager
def open_recognizer(
    models: Sequence[str],
    options: EngineOptions,
    metrics: Metrics | None = None,
    max_requests: int = ServerOptions.max_requests,
) -> Iterator[Recognizer]:
    metrics = metrics or Metrics()
    with closing(Engine(models, options, metrics.record_batch)) as engine:
        metrics.watch([card.info for card in engine.cards], engine.depths)
        with closing(
            Recognizer(engine, Limits(max_requests, options.max_streams), metrics)
        ) as core:
            yield core
