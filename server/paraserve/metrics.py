"""Prometheus metrics. No label ever holds text that a client chose."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, ProcessCollector

from paraserve.messages.description import ModelDescription
from paraserve.messages.jobs import BatchReport, Priority

prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.3, 0.6, 1, 2.5, 5, 10, 30, 120)
_SIZES = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512)
_FRACTIONS = (0, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75)

Depths = Callable[[], Mapping[tuple[str, Priority], int]]


class _ProcessCollector(ProcessCollector):
    """Gives resident memory as PSS, which counts each page once however often it is mapped.

    RSS would count the weights twice, and shared memory once for each process.
    """

    def collect(self) -> Iterator[Metric]:
        for family in super().collect():
            if family.name.endswith("_resident_memory_bytes"):
                with suppress(OSError):  # Some sandboxes lack the file, and keep the RSS.
                    family.samples = [family.samples[0]._replace(value=_proportional_bytes())]
            yield family


def _proportional_bytes() -> int:
    _, _, rest = Path("/proc/self/smaps_rollup").read_text().partition("\nPss:")
    kilobytes = int(rest.split()[0])
    return kilobytes << 10


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        _ProcessCollector(namespace="paraserve", registry=self.registry)
        counter = partial(Counter, namespace="paraserve", registry=self.registry)
        gauge = partial(Gauge, namespace="paraserve", registry=self.registry)
        histogram = partial(Histogram, namespace="paraserve", registry=self.registry)
        self.requests = counter("requests", "Finished calls.", ["method", "status"])
        self.audio_seconds = counter("audio_seconds", "Audio received.", ["model"])
        self.active = gauge("active", "Requests and streams in progress.", ["kind"])
        self.request_seconds = histogram(
            "request_seconds", "Time to answer a recording.", ["method"], buckets=_SECONDS
        )
        self.stage_seconds = histogram(
            "stage_seconds", "Time in each stage.", ["stage"], buckets=_SECONDS
        )
        lag = histogram(
            "stream_lag_seconds",
            "From live audio being due to its result.",
            ["result"],
            buckets=_SECONDS,
        )
        self.interim_lag = lag.labels("interim")
        self.final_lag = lag.labels("final")
        self.saturation = gauge("saturation_ratio", "Share of each limit in use.", ["limit"])
        self.stream_limit = gauge("stream_limit", "Live streams that are admitted.", ["model"])
        self.loop_lag = histogram("loop_lag_seconds", "How late a worker is.", buckets=_SECONDS)
        self.gpu_bytes = gauge("gpu_memory_bytes", "GPU memory in use; 0 on a CPU.")
        self._fill = histogram(
            "batch_fill_ratio",
            "A batch against the largest allowed.",
            ["model"],
            buckets=_FRACTIONS,
        )
        self._batch_size = histogram("batch_size", "Items in a batch.", ["model"], buckets=_SIZES)
        self._padding = histogram(
            "batch_padding_ratio",
            "Share of a batch that is padding.",
            ["model"],
            buckets=_FRACTIONS,
        )
        self._depth = gauge("queue_depth", "Items waiting for the device.", ["model", "priority"])
        self._vad = gauge("vad_info", "The speech detector in use.", ["detector"])
        self._model = gauge(
            "model_info", "How each model runs.", ["model", "device", "precision", "rebuilt"]
        )

    def watch(self, models: Sequence[ModelDescription], depths: Depths) -> None:
        def depth(model: str, priority: Priority) -> int:
            return depths().get((model, priority), 0)

        self._vad.labels(models[0].vad).set(1)
        for model in models:
            self._model.labels(
                model.name, model.device, model.precision, str(model.rebuilt).lower()
            ).set(1)
            if model.transcribes:
                self.audio_seconds.labels(model.name)
            for priority in Priority:
                gauge = self._depth.labels(model.name, priority.name.lower())
                gauge.set_function(partial(depth, model.name, priority))

    def record_batch(self, report: BatchReport) -> None:
        self._fill.labels(report.model).observe(report.fill)
        self._batch_size.labels(report.model).observe(len(report.waits_seconds))
        self._padding.labels(report.model).observe(1 - report.frames / report.padded_frames)
        self.stage_seconds.labels("inference").observe(report.run_seconds)
        queue = self.stage_seconds.labels("queue")
        for seconds in report.waits_seconds:
            queue.observe(seconds)
