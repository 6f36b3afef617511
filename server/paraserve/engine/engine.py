"""Takes jobs, and hands each to its model's lane."""

import dataclasses
import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from paraserve import memory
from paraserve.cores import usable_cores
from paraserve.engine.cost import measure_cost
from paraserve.engine.lanes import make_lane
from paraserve.engine.self_check import SelfCheck
from paraserve.engine.warm_up import SideBySide, fit_alone
from paraserve.engine.workload import Item, Workload
from paraserve.errors import OverloadedError, SetupError, UnavailableError
from paraserve.jobs import Chunk, Job, ModelCard, Outcome, Priority, Tokens
from paraserve.models.loading import LoadedModel, load_models
from paraserve.options import EngineOptions
from paraserve.runtime.device import Device, choose_device, gpu_is_lost
from paraserve.runtime.session import share_gpu_arena
from paraserve.scheduling.queues import Lane, Task
from paraserve.scheduling.scheduler import BatchReport, Scheduler
from paraserve.scheduling.slots import Slots

log = logging.getLogger(__name__)

# One worker prepares its batch on the host while the others keep the GPU busy.
_CUDA_WORKERS = 3
# A stream may start its next sentence while its last chunk still runs.
_SPARE_SLOTS = 256


@dataclasses.dataclass
class _Served:
    loaded: LoadedModel
    workload: Workload
    lane: Lane
    slots: Slots

    def cost(self, workers: int) -> float:
        return measure_cost(self.loaded, self.workload, self.lane, workers)


class Engine:
    def __init__(
        self,
        models: Sequence[str],
        options: EngineOptions,
        report: Callable[[BatchReport], None] = lambda _: None,
        device: Device | None = None,
        on_loss: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_loss` is called, from any thread, once the device can no longer be used."""
        device = device or choose_device(options.device, options.precision)
        if device.is_cuda:
            share_gpu_arena(options.gpu_memory_mb)
        self.on_gpu, self._on_loss = device.is_cuda, on_loss
        workers = options.threads or (_CUDA_WORKERS if device.is_cuda else usable_cores())
        slots = options.max_streams + _SPARE_SLOTS
        self._served: dict[str, _Served] = {}
        for loaded in load_models(models, device, options):
            name, workload = loaded.card.info.name, Workload(loaded, slots)
            lane = make_lane(loaded, workload, options, workers)
            if options.rehearse:
                for finding in SelfCheck(loaded, workload, lane).findings():
                    raise SetupError(f"{name} fails its check. {finding.message}")
            if loaded.device.is_cuda:
                lane = dataclasses.replace(lane, run=partial(self._run_on_gpu, lane))
            self._served[name] = _Served(loaded, workload, lane, Slots(slots))
        if all(each.loaded.card.punctuates for each in self._served.values()):
            raise SetupError("A punctuation model needs a speech model beside it; add a --model.")
        cold = [s for s in self._served.values() if s.loaded.device.is_cuda and options.rehearse]
        trial = SideBySide([(each.workload, each.lane) for each in cold], workers)
        self._scheduler = Scheduler(workers, report, self._rest, trial.run)
        if not trial.fits:
            # Threads that share a full arena would fail each other's batches, however small.
            self._scheduler.close()
            for each in cold:
                each.lane = fit_alone(each.workload, each.lane)
            self._scheduler = Scheduler(workers := 1, report, self._rest)
        self.cards: list[ModelCard] = [
            dataclasses.replace(
                each.loaded.card,
                cost=each.cost(workers) if options.rehearse else 0,
                parallelism=workers * each.lane.max_items,
            )
            for each in self._served.values()
        ]
        self._rest()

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
            Task(job.id, served.lane, job.priority, rows, item, done, time.monotonic(), job.urgent)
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

    def _rest(self) -> None:
        memory.return_freed()
        for served in self._served.values():
            served.lane.rest()

    def _run_on_gpu(self, lane: Lane, items: list[Item], alone: bool) -> list[Tokens]:
        try:
            return lane.run(items, alone)
        except Exception as error:
            if not gpu_is_lost():
                raise
            log.critical("The GPU cannot be used again by this process: %s", error)
            self._on_loss()
            raise UnavailableError("The GPU failed and the server is restarting; retry.") from error
