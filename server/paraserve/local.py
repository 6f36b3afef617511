"""An engine and the recognition core in this process."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from paraserve.engine.engine import Engine
from paraserve.metrics import Metrics
from paraserve.options import EngineOptions, ServerOptions
from paraserve.recognition.recognizer import Recognizer
from paraserve.scheduling.admission import Admission


@contextmanager
def open_engine(
    models: Sequence[str], options: EngineOptions, metrics: Metrics
) -> Iterator[Engine]:
    with closing(Engine(models, options, metrics.record_batch)) as engine:
        metrics.watch([card.info for card in engine.cards], engine.depths)
        yield engine


@contextmanager
def open_recognizer(
    models: Sequence[str],
    options: EngineOptions,
    metrics: Metrics | None = None,
    max_requests: int = ServerOptions.max_requests,
) -> Iterator[Recognizer]:
    metrics = metrics or Metrics()
    limits = Admission(max_requests, "requests"), Admission(options.max_streams, "streams")
    with (
        open_engine(models, options, metrics) as engine,
        closing(Recognizer(engine, *limits, metrics)) as core,
    ):
        yield core
