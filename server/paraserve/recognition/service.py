"""What all the calls of one process share: models, limits and threads."""

from paraserve.messages.arrays import SAMPLE_RATE
from paraserve.messages.jobs import EnginePort
from paraserve.metrics import Metrics
from paraserve.recognition.account import Account
from paraserve.recognition.admission import Admission
from paraserve.recognition.budgets import SharedCounters
from paraserve.recognition.model_client import ModelClient, ServedModel
from paraserve.recognition.pools import Pools
from paraserve.recognition.recognizer import Recognizer
from paraserve.settings import Limits
from paraserve.types import Config


class Service:
    def __init__(
        self, engine: EnginePort, limits: Limits, counters: SharedCounters, metrics: Metrics
    ) -> None:
        self.admission = Admission(limits, engine.descriptions, counters)
        self._models = [ServedModel(engine, description) for description in engine.descriptions]
        self._metrics, self._pools = metrics, Pools()
        for name, budget in self.admission.budgets.items():
            metrics.saturation.labels(name).set_function(budget.own_share)
        for name in ("requests", "streams"):
            metrics.active.labels(name).set_function(self.admission.budgets[name].own)
        for name in (each.name for each in engine.descriptions if each.transcribes):
            metrics.stream_limit.labels(name).set(self._most_streams(name))

    def recognizer(self, caller: int = 0) -> Recognizer:
        """For one call."""
        account = Account(self._pools, caller)
        models = [ModelClient(each, account) for each in self._models]
        return Recognizer(models, self.admission, account, self._metrics)

    def describe_limits(self) -> str:
        name = self.recognizer().route(Config()).finals.description.name
        return (
            f"Limits: {self._most_streams(name)} live streams on {name},"
            f" {self.admission.requests.limit} recordings,"
            f" {self.admission.queue.limit // SAMPLE_RATE} s of queued audio."
        )

    def close(self) -> None:
        self._pools.close()

    def _most_streams(self, model: str) -> int:
        chosen = self.recognizer().route(Config(model))
        return self.admission.most_streams(chosen.finals.description, chosen.interims.description)
