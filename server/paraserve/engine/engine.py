"""Loads the models, and queues each job for its model's runner."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from paraserve import process
from paraserve.engine.cost import measure_cost
from paraserve.engine.dummy import Item
from paraserve.engine.queues import Task
from paraserve.engine.runner import ModelRunner
from paraserve.engine.scheduler import Scheduler
from paraserve.engine.self_check import SelfCheck
from paraserve.engine.warm_up import SideBySide, shrink_to_fit
from paraserve.errors import ParaserveError, SetupError
from paraserve.messages.description import ModelKind
from paraserve.messages.jobs import BatchReport, Chunk, Job, Outcome, Priority, Reply, Tokens
from paraserve.models.loading import load_models
from paraserve.runtime.arenas import share_gpu_arena
from paraserve.runtime.device import Device, choose_device
from paraserve.settings import EngineOptions

# One thread prepares its batch on the host while the others keep the GPU busy.
_CUDA_THREADS = 3
# Finding speech in a short clip, or punctuating, takes no more than this much speech would.
_QUICK_SECONDS = 0.5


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
        self.on_gpu = device.is_cuda
        if self.on_gpu:
            share_gpu_arena(options.gpu_memory_mb)
        threads = options.threads or (_CUDA_THREADS if self.on_gpu else process.usable_cores())
        runners = [
            ModelRunner(loaded, options, threads, on_loss)
            for loaded in load_models(models, device, options)
        ]
        self._runners = {runner.name: runner for runner in runners}
        if not any(runner.description.transcribes for runner in runners):
            raise SetupError("A punctuation model needs a speech model beside it; add a --model.")
        detectors = [runner for runner in runners if runner.description.kind is ModelKind.VAD]

        cold = [runner for runner in runners if runner.device.is_cuda and options.warm_up]
        trial = SideBySide(cold, threads)
        self._scheduler = Scheduler(threads, report, process.return_freed, trial.run)
        if not trial.fits:
            # Threads that share a full arena would fail each other's batches, however small.
            self._scheduler.close()
            for runner in cold:
                shrink_to_fit(runner)
            self._scheduler = Scheduler(threads := 1, report, process.return_freed)
        # CUDA graphs only save time, so they get the memory that the batches have left.
        for runner in runners:
            runner.record_graphs()
        for runner in (each for each in runners if options.warm_up and each not in detectors):
            for finding in SelfCheck(runner).findings():
                self._scheduler.close()
                raise SetupError(f"{runner.name} fails its check. {finding.message}")
        # Otherwise a request would wait for a long piece at each of its steps.
        self._quick = Scheduler(1, report)
        self.descriptions = [
            replace(
                runner.description,
                # Workers have no use for a punctuation model's quarter of a million words.
                vocabulary=()
                if runner.description.kind is ModelKind.PUNCTUATION
                else runner.description.vocabulary,
                vad="silero" if detectors else "off" if options.vad == "off" else "level",
                cost=measure_cost(runner, threads) if options.warm_up else 0,
                parallelism=threads * runner.max_items,
            )
            for runner in runners
        ]
        process.return_freed()

    def submit(self, job: Job, reply: Reply) -> None:
        self.submit_all([(job, reply)])

    def submit_all(self, jobs: Iterable[tuple[Job, Reply]]) -> None:
        now = time.monotonic()
        quick: list[Task] = []
        others: list[Task] = []
        for job, reply in jobs:
            try:
                task = self._as_task(job, reply, now)
            except ParaserveError as error:
                reply(error, 0)
                continue
            runner = task.runner
            is_small = not runner.description.transcribes
            if is_small and runner.work(task.frames) <= _QUICK_SECONDS:
                quick.append(task)
            else:
                others.append(task)
        if any(task.priority is Priority.LIVE for task in quick):
            self._scheduler.expect_live_work(now)
        # Submitting takes a lock that the scheduler's threads need, so skip it if possible.
        if quick:
            self._quick.submit(*quick)
        if others:
            self._scheduler.submit(*others)

    def cancel(self, job_id: int) -> None:
        self._scheduler.cancel(job_id)
        self._quick.cancel(job_id)

    def end_stream(self, stream: int) -> None:
        for runner in self._runners.values():
            runner.slots.end(stream)

    def depths(self) -> Counter[tuple[str, Priority]]:
        return self._scheduler.depths() + self._quick.depths()

    def stalled_seconds(self) -> float:
        return max(self._scheduler.stalled_seconds(), self._quick.stalled_seconds())

    def close(self) -> None:
        self._scheduler.close()
        self._quick.close()

    def _as_task(self, job: Job, reply: Reply, now: float) -> Task:
        work, runner = job.work, self._runners[job.model]
        item: Item
        if isinstance(work, Chunk):
            item = work, runner.slots.start_chunk(work)
            reply = partial(_finish_chunk, runner, work.stream, reply)
        else:
            item = work
        sharing = job.urgent, job.caller, job.request
        return Task(job.id, runner, job.priority, runner.frames(item), item, reply, now, *sharing)


def _finish_chunk(
    runner: ModelRunner, stream: int, reply: Reply, outcome: Outcome | None, seconds: float
) -> None:
    runner.slots.finish_chunk(stream, succeeded=isinstance(outcome, Tokens))
    reply(outcome, seconds)
