"""The real engine process and channel over a stand-in for an H100.

Every figure is simulated. Synthetic workers send the jobs that real ones would, the speech
detector's included.
"""

import asyncio
import ctypes
import itertools
import random
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from lib import cli, corpora, harness
from paraserve import process
from paraserve.engine.remote import RemoteEngine
from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.messages.description import ModelKind
from paraserve.messages.frames import VAD_CONTEXT_SAMPLES, VAD_FRAME_SAMPLES, LowFrameRate
from paraserve.messages.jobs import Chunk, Job, Outcome, Priority, Sound, Utterance, Work
from paraserve.messages.windows import CENTRE_FRAMES, FIRST_FRAME, WINDOW_FRAMES
from paraserve.metrics import Metrics
from paraserve.recognition.live.track import STEP
from paraserve.serving.child import Child
from paraserve.serving.child_process import CONTEXT
from paraserve.serving.rendezvous import Rendezvous
from paraserve.serving.roles import EngineRole, Link
from paraserve.settings import EngineOptions, LogFormat

WORKERS = 10
SETTLING_SECONDS = 2
CHUNK_SECONDS = 0.6
CHUNKS_PER_SENTENCE = 5, 16
RATE = LowFrameRate()
BOUND_MS = 80


@dataclass(frozen=True)
class SimulatedEngine(EngineRole):
    busy_seconds: ctypes.c_double

    def run(self, metrics: Metrics, link: Link) -> None:
        from lib import stand_in_gpu

        def publish() -> None:
            while True:
                self.busy_seconds.value = stand_in_gpu.GPU.busy_seconds
                time.sleep(0.02)

        process.start_thread("publisher", publish)
        with stand_in_gpu.install():
            super().run(metrics, link)


@dataclass
class Results:
    interims: list[float] = field(default_factory=list)
    finals: list[float] = field(default_factory=list)
    file_seconds: float = 0
    errors: int = 0
    busy: float = 0
    cores: float = 0


class Load:
    """Callers as chains of callbacks, which cost little beside the channel itself."""

    ids = itertools.count()

    def __init__(self, workers: list[RemoteEngine], speech: Floats) -> None:
        self.results, self.running, self.waiting = Results(), True, 0
        self._workers, self._speech, self._rng = itertools.cycle(workers), speech, random.Random(0)
        self._loop, self._ones = asyncio.get_running_loop(), np.ones(1000, np.float32)
        self._vad = next(
            each.name for each in workers[0].descriptions if each.kind is ModelKind.VAD
        )

    def add_caller(self) -> None:
        worker = next(self._workers)

        def request() -> None:
            samples, name = self._cut(self._rng.uniform(3, 7) * SAMPLE_RATE), next(self.ids)

            def done(_: Outcome) -> None:
                self.results.file_seconds += len(samples) / SAMPLE_RATE
                request()

            def decode(_: Outcome) -> None:
                self._send(worker, "demo", Utterance(samples, True), Priority.FILE, done, name)

            sound = self._frames(len(samples) // VAD_FRAME_SAMPLES)
            self._send(worker, self._vad, sound, Priority.FILE, decode, name)

        request()

    def add_stream(self, *, two_pass: bool) -> None:
        """Its speaker never stops. Each result is timed from when its audio was due."""
        worker = next(self._workers)
        due = time.monotonic() + self._rng.uniform(0, CHUNK_SECONDS)

        def talk() -> Generator[float | tuple[str, Work], Any]:
            """Gives a time to wait until, or a job to wait for."""
            nonlocal due
            state = None
            while True:
                stream, chunks = next(self.ids), self._rng.randint(*CHUNKS_PER_SENTENCE)
                for index in range(chunks):
                    # Real streams ask the detector twice a second, and a step ahead of each chunk.
                    for steps, frames in [(4, 9), (1, 10)] if index % 4 == 3 else [(1, 19)]:
                        yield due - steps * STEP / SAMPLE_RATE
                        state = (yield self._vad, self._frames(frames, state)).state
                    yield due
                    frame = FIRST_FRAME + CENTRE_FRAMES * index
                    length = RATE.end_sample(frame + WINDOW_FRAMES - 1) - RATE.first_sample(frame)
                    yield "demo-streaming", Chunk(stream, frame, self._cut(length), False)
                    self.results.interims.append(time.monotonic() - due)
                    due += CHUNK_SECONDS
                worker.end_stream(stream)
                if two_pass:
                    yield due
                    state = (yield self._vad, self._frames(19, state)).state
                    yield "demo", Utterance(self._cut(chunks * CHUNK_SECONDS * SAMPLE_RATE), True)
                    self.results.finals.append(time.monotonic() - due)
                    due += CHUNK_SECONDS

        def step(outcome: Outcome | None = None) -> None:
            wanted = steps.send(outcome)
            if isinstance(wanted, float):
                self._loop.call_later(max(0, wanted - time.monotonic()), step)
            else:
                self._send(worker, *wanted, Priority.LIVE, step)

        steps = talk()
        step()

    def _send(
        self,
        worker: RemoteEngine,
        model: str,
        work: Work,
        priority: Priority,
        then: Callable[[Outcome], None],
        request: int = 0,
    ) -> None:
        def reply(outcome: Outcome, _: float) -> None:
            self.waiting -= 1
            if isinstance(outcome, Exception):
                self.results.errors += 1
            else:
                then(outcome)

        if self.running:
            self.waiting += 1
            worker.submit(Job(next(self.ids), model, work, priority, request=request), reply)
        elif isinstance(work, Chunk):
            worker.end_stream(work.stream)

    def _cut(self, length: float) -> Floats:
        start = int(self._rng.random() * (len(self._speech) - length))
        return self._speech[start : start + int(length)]

    def _frames(self, count: int, state: Floats | None = None) -> Sound:
        samples = self._cut(VAD_CONTEXT_SAMPLES + count * VAD_FRAME_SAMPLES)
        return Sound(samples, self._ones[:count], state)


def p99_ms(seconds: list[float]) -> float:
    return 1000 * float(np.percentile(seconds or [np.inf], 99, method="higher"))


async def simulate(
    speech: Floats, seconds: float, only: list[str], cache: Path, targets: harness.Targets
) -> None:
    busy = CONTEXT.RawValue(ctypes.c_double)

    async def measure(streams: int = 0, callers: int = 0) -> Results:
        def read() -> np.ndarray:
            return np.array([time.monotonic(), busy.value, sum(engine.cpu_times()[:2])])

        load = Load(workers, speech)
        for _ in range(streams):
            load.add_stream(two_pass=callers > 0)
        for _ in range(callers):
            load.add_caller()
        await asyncio.sleep(SETTLING_SECONDS)
        results = load.results = Results(errors=load.results.errors)
        before = read()
        await asyncio.sleep(seconds)
        passed, *spent = read() - before
        load.results, load.running = Results(), False
        results.busy, results.cores = np.array(spent) / passed
        figures = []
        if callers:
            figures.append(f"files {results.file_seconds / passed:.0f}x")
        if streams:
            figures.append(f"interims p99 {p99_ms(results.interims):.0f} ms")
        figures.append(f"device {results.busy:.0%} busy")
        figures.append(f"engine {results.cores:.2f} cores")
        figures.append(f"{results.errors} errors")
        print(
            f"simulated: {streams} streams and {callers} callers:", ", ".join(figures), flush=True
        )
        await asyncio.sleep(CHUNK_SECONDS)
        while load.waiting:  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        return results

    options = EngineOptions(
        cuda_graphs=True, warm_up=True, cache_dir=cache, vad="silero", max_streams=8192
    )
    with closing(Rendezvous()) as rendezvous:
        role = SimulatedEngine(["demo", "demo-streaming"], options, rendezvous, busy)
        child = Child("Engine", role, LogFormat.TEXT)
        await child.started()
        engine = psutil.Process(child._process.pid)
        workers = [RemoteEngine(lambda: None) for _ in range(WORKERS)]
        await asyncio.gather(*(each.connect(rendezvous.connect()) for each in workers))
        process.settle()
        try:
            if "streams" in only:
                found = await measure(streams=2000)
                name = "simulated: 2,000 streams"
                targets.at_most(f"{name}, p99 ms", p99_ms(found.interims), BOUND_MS)
                targets.at_most(f"{name}, engine's cores", found.cores, 0.25)
                targets.at_most(f"{name}, errors", found.errors, 0)
            if "files" in only:
                found = await measure(callers=768)
                targets.at_least("simulated: files, device busy", found.busy, 0.95)
                targets.at_most("simulated: files, errors", found.errors, 0)
            if "mixed" in only:
                found = await measure(streams=500, callers=512)
                name = "simulated: 500 two-pass streams among files"
                targets.at_most(f"{name}, p99 final ms", p99_ms(found.finals), 150)
                targets.at_most(f"{name}, errors", found.errors, 0)
            if "most" in only:
                most = None
                for streams in itertools.count(2000, 250):
                    found = await measure(streams)
                    if found.errors or p99_ms(found.interims) > BOUND_MS:
                        break
                    most = streams
                print(f"simulated: the most streams within {BOUND_MS} ms: {most or 'under 2000'}")
        finally:
            await child.stop(0)


def run(arguments: Namespace, targets: harness.Targets) -> None:
    # Real workers send audio that they have just decoded, so only as much is used as fits a cache.
    speech = corpora.speech(arguments.audio)[: 30 * SAMPLE_RATE]
    process.tune_allocator()
    with tempfile.TemporaryDirectory() as cache:
        process.run_loop(simulate(speech, arguments.seconds, arguments.only, Path(cache), targets))


PARTS = "streams", "files", "mixed", "most"
BENCHMARK = cli.Benchmark(
    __doc__, run, [cli.AUDIO, cli.only(PARTS), cli.seconds(10, "of each load")]
)
