"""The engine: loaded models behind one scheduler, reached only through `jobs.EnginePort`."""

import dataclasses
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from paraserve.cores import usable_cores
from paraserve.errors import OverloadedError, SetupError
from paraserve.jobs import Chunk, Job, ModelCard, Outcome, Priority, Tokens
from paraserve.models.family import StreamingModel
from paraserve.models.finding import find_model
from paraserve.models.loading import LoadedModel, load_model
from paraserve.options import EngineOptions
from paraserve.runtime import padding
from paraserve.runtime.device import Device, choose_device
from paraserve.scheduling.queues import Lane, Task
from paraserve.scheduling.scheduler import BatchReport, Scheduler
from paraserve.scheduling.slots import Slots
from paraserve.windows import WINDOW_ROWS

# One worker prepares its batch on the host while the others keep the GPU busy.
_CUDA_WORKERS = 3
_CUDA_UTTERANCES, _CUDA_CHUNKS = 128, 512
# A core gains nothing from batching whole utterances, and little from more chunks than this.
_CPU_UTTERANCES, _CPU_CHUNKS = 1, 8
_MAX_ROWS = 12_288
# A stream may start its next sentence while its last chunk still runs.
_SPARE_SLOTS = 256


class Engine:
    def __init__(
        self,
        models: Sequence[str],
        options: EngineOptions,
        report: Callable[[BatchReport], None] = lambda _: None,
        device: Device | None = None,
    ) -> None:
        folders = [find_model(model, options.hub) for model in dict.fromkeys(models)]
        if len({folder.name for folder in folders}) < len(folders):
            raise SetupError("Two model folders have the same name; rename one.")
        device = device or choose_device(options.device, options.precision)
        workers = options.threads or (_CUDA_WORKERS if device.is_cuda else usable_cores())
        self.cards: list[ModelCard] = []
        self._lanes: dict[str, Lane] = {}
        self._slots: dict[str, Slots] = {}
        for folder in folders:
            loaded = load_model(folder, device, options)
            lane = self._lanes[folder.name] = self._lane(loaded, options)
            self.cards.append(
                dataclasses.replace(loaded.card, parallelism=workers * lane.max_items)
            )
        self._stackings = {card.info.name: card.stacking for card in self.cards}
        self._scheduler = Scheduler(workers, report)

    def submit(self, job: Job, reply: Callable[[Outcome], None]) -> None:
        work = job.work
        rows = self._stackings[job.model].count_rows(len(work.samples))
        item: object = work
        if isinstance(work, Chunk):
            try:
                item, rows = (work, self._slots[job.model].start_chunk(work.stream)), WINDOW_ROWS
            except OverloadedError as error:
                reply(error)
                return

        def done(outcome: Outcome | None) -> None:
            if isinstance(work, Chunk):
                self._slots[job.model].finish_chunk(work.stream)
            if outcome is not None:
                reply(outcome)

        lane = self._lanes[job.model]
        self._scheduler.submit(Task(job.id, lane, job.priority, rows, item, done, time.monotonic()))

    def cancel(self, job_id: int) -> None:
        self._scheduler.cancel(job_id)

    def end_stream(self, stream: int) -> None:
        for slots in self._slots.values():
            slots.end(stream)

    def depths(self) -> Counter[tuple[str, Priority]]:
        return self._scheduler.depths()

    def close(self) -> None:
        self._scheduler.close()

    def _lane(self, loaded: LoadedModel, options: EngineOptions) -> Lane:
        model, device, info = loaded.model, loaded.device, loaded.card.info
        if not isinstance(model, StreamingModel):
            most = options.batch_size or (_CUDA_UTTERANCES if device.is_cuda else _CPU_UTTERANCES)
            bucket = partial(padding.bucket, device=device)
            most = most if info.rebuilt else 1
            return Lane(info.name, model.run, most, _MAX_ROWS, bucket, device.bucketed)

        self._slots[info.name] = Slots(options.max_streams + _SPARE_SLOTS)
        pool = model.new_pool(options.max_streams + _SPARE_SLOTS)

        def run(batch: list[tuple[Chunk, int]]) -> list[Tokens]:
            chunks, slots = zip(*batch, strict=True)
            return model.run(chunks, pool, slots)

        most = (_CUDA_CHUNKS if device.is_cuda else _CPU_CHUNKS) if info.rebuilt else 1
        return Lane(info.name, run, most, _MAX_ROWS, int, bucketed=False)
