"""What all the calls of one process share: the models and the limits."""

from collections.abc import Iterator
from contextlib import contextmanager

from paraserve.limits.counters import SharedCounters
from paraserve.limits.limiter import Limiter
from paraserve.messages.arrays import SAMPLE_RATE
from paraserve.messages.jobs import EnginePort
from paraserve.metrics import Metrics
from paraserve.recognition.model_client import ModelClient, ServedModel
from paraserve.recognition.recognizer import Recognizer
from paraserve.recognition.routing import route
from paraserve.settings import Limits
from paraserve.types import Config


class Service:
    def __init__(
        self, engine: EnginePort, limits: Limits, counters: SharedCounters, metrics: Metrics
    ) -> None:
        self.limiter = Limiter(limits, engine.descriptions, counters)
        self._models = [ServedModel(engine, description) for description in engine.descriptions]
        self._metrics = metrics
        budgets = self.limiter.budgets
        for name, budget in budgets._asdict().items():
            metrics.saturation.labels(name).set_function(budget.saturation)
        metrics.active.labels("requests").set_function(lambda: budgets.requests.holds)
        metrics.active.labels("streams").set_function(lambda: budgets.streams.holds)
        for model in engine.descriptions:
            if model.transcribes:
                _, streams = self._max_streams(Config(model.name))
                metrics.stream_limit.labels(model.name).set(streams)

    @contextmanager
    def open_call(self, caller: int = 0) -> Iterator[Recognizer]:
        """Admits one call, and frees all that it holds at the end."""
        with self.limiter.open(caller) as lease:
            lease.hold(lease.budgets.calls, 1)
            models = [ModelClient(each, lease) for each in self._models]
            yield Recognizer(models, lease, self._metrics)

    def describe_limits(self) -> str:
        model, streams = self._max_streams(Config())
        budgets = self.limiter.budgets
        return (
            f"Limits: {streams} live streams on {model}, {budgets.requests.limit} recordings,"
            f" {budgets.queue.limit // SAMPLE_RATE} s of queued audio."
        )

    def close(self) -> None:
        self.limiter.close()

    def _max_streams(self, config: Config) -> tuple[str, int]:
        """The model that such streams get, and how many are admitted with interims."""
        with self.limiter.open() as lease:
            chosen = route(config, [ModelClient(each, lease) for each in self._models])
        finals = chosen.finals.description
        return finals.name, self.limiter.capacity.max_streams(finals, chosen.interims.description)
