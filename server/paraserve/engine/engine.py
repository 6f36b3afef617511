"""Takes jobs, and hands each to its model's lane."""

import dataclasses
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from paraserve.cores import usable_cores
from paraserve.engine.lanes import make_lane, warm_up
from paraserve.engine.workload import Item, Workload
from paraserve.errors import OverloadedError, SetupError
from paraserve.jobs import Chunk, Job, ModelCard, Outcome, Priority
from paraserve.models.finding import find_model
from paraserve.models.loading import load_model
from paraserve.options import EngineOptions
from paraserve.runtime.device import Device, choose_device
from paraserve.runtime.session import share_gpu_arena
from paraserve.scheduling.queues import Lane, Task
from paraserve.scheduling.scheduler import BatchReport, Scheduler
from paraserve.scheduling.slots import Slots

# One worker prepares its batch on the host while the others keep the GPU busy.
_CUDA_WORKERS = 3
# A stream may start its next sentence while its last chunk still runs.
_SPARE_SLOTS = 256


@dataclasses.dataclass(frozen=True)
class _Served:
    workload: Workload
    lane: Lane
    slots: Slots


class Engine:
    def __init__(
        self,
        models: Sequence[str],
        options: EngineOptions,
        report: Callable[[BatchReport], None] = lambda _: None,
        device: Device | None = None,
    ) -> None:
        device = device or choose_device(options.device, options.precision)
        folders = [find_model(model, options.hub) for model in dict.fromkeys(models)]
        if len({folder.name for folder in folders}) < len(folders):
            raise SetupError("Two model folders have the same name; rename one.")
        if device.is_cuda:
            share_gpu_arena(options.gpu_memory_mb)
        workers = options.threads or (_CUDA_WORKERS if device.is_cuda else usable_cores())
        slots = options.max_streams + _SPARE_SLOTS
        self.cards: list[ModelCard] = []
        self._served: dict[str, _Served] = {}
        warm_ups = []
        for folder in folders:
            loaded = load_model(folder, device, options)
            workload = Workload(loaded.model, slots)
            lane = make_lane(loaded, workload, options, workers)
            self._served[folder.name] = _Served(workload, lane, Slots(slots))
            self.cards.append(
                dataclasses.replace(loaded.card, parallelism=workers * lane.max_items)
            )
            if options.warm_up and loaded.device.is_cuda:
                warm_ups.append(partial(warm_up, loaded, workload, lane))
        self._scheduler = Scheduler(workers, report, warm_ups)

    def submit(self, job: Job, reply: Callable[[Outcome], None]) -> None:
        work, served = job.work, self._served[job.model]
        try:
            item: Item = (
                (work, served.slots.start_chunk(work.stream)) if isinstance(work, Chunk) else work
            )
        except OverloadedError as error:
            reply(error)
            return

        def done(outcome: Outcome | None) -> None:
            if isinstance(work, Chunk):
                served.slots.finish_chunk(work.stream)
            if outcome is not None:
                reply(outcome)

        rows = served.workload.rows(item)
        self._scheduler.submit(
            Task(job.id, served.lane, job.priority, rows, item, done, time.monotonic())
        )

    def cancel(self, job_id: int) -> None:
        self._scheduler.cancel(job_id)

    def end_stream(self, stream: int) -> None:
        for served in self._served.values():
            served.slots.end(stream)

    def depths(self) -> Counter[tuple[str, Priority]]:
        return self._scheduler.depths()

    def close(self) -> None:
        self._scheduler.close()
