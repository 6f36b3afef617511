"""Twice the load that a server can take, with dropped clients, bad input and a killed worker."""

import asyncio
import random
import time
from argparse import Namespace
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np
import psutil

from lib import cli, harness
from paraserve import process
from paraserve.client import AsyncClient, Config, ParaserveError, RawFormat
from paraserve.tools.load import runner
from paraserve.tools.load.pacing import paced
from paraserve.tools.load.plan import Clip, Plan, decode_alone, read_clips

CLIPS = 24
PATIENCE_SECONDS = 180
BAD_INPUT = [b"<html>not found</html>" * 99, b"RIFF", b"fLaC" + bytes(999), b"OggS" * 999]
# A call in the killed worker fails within this time.
KILL_SECONDS = 10


class Soak:
    def __init__(self, server: harness.Server, clips: list[Clip], seconds: float) -> None:
        self.outcomes: Counter[str] = Counter()
        self.megabytes: list[float] = []
        self.final_lags: list[float] = []
        self._server, self._clips, self._seconds = server, clips, seconds
        self._rng, self._killed_at = random.Random(0), -np.inf

    async def run(self, files_a_second: float, streams_a_second: float, cap_mb: float) -> None:
        self._clients = [AsyncClient(self._server.address) for _ in range(16)]
        self._end = time.monotonic() + self._seconds
        async with asyncio.TaskGroup() as self._calls:
            for call, rate in (
                (self._file, files_a_second),
                (self._stream, streams_a_second),
                (self._dropped, 1),
                (self._bad_input, 1),
            ):
                self._calls.create_task(self._keep_calling(call, rate))
            self._calls.create_task(self._kill_a_worker())
            while time.monotonic() < self._end:
                self.megabytes.append(await asyncio.to_thread(self._memory))
                if len(self.megabytes) % 30 == 0:
                    print(f"{self.megabytes[-1]:.0f} MB", flush=True)
                if self.megabytes[-1] > cap_mb:
                    raise SystemExit(f"The server passed its cap of {cap_mb:g} MB.")
                await asyncio.sleep(2)

    def _memory(self) -> float:
        while True:
            with suppress(psutil.Error):  # A process may be on its way out.
                return self._server.own_megabytes()

    async def _keep_calling(self, call: Callable[[Clip], Awaitable[str]], rate: float) -> None:
        due = time.monotonic() + self._rng.expovariate(rate)
        while due < self._end:
            await asyncio.sleep(due - time.monotonic())
            self._calls.create_task(self._attempt(call))
            due += self._rng.expovariate(rate)

    async def _attempt(self, call: Callable[[Clip], Awaitable[str]]) -> None:
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                outcome = await call(self._rng.choice(self._clips))
        except TimeoutError:
            outcome = "HUNG"
        except ParaserveError as error:
            outcome = {"RESOURCE_EXHAUSTED": "refused"}.get(error.status, f"FAILED {error.status}")
            if error.status == "UNAVAILABLE" and time.monotonic() < self._killed_at + KILL_SECONDS:
                outcome = "lost with the worker"
        self.outcomes[f"{call.__name__.strip('_')}: {outcome}"] += 1

    async def _file(self, clip: Clip) -> str:
        transcript = await self._rng.choice(self._clients).recognize(clip.file)
        return "right" if transcript.text == clip.text_alone else "WRONG"

    async def _stream(self, clip: Clip, client: AsyncClient | None = None) -> str:
        async def whole() -> AsyncIterator[bytes]:
            yield clip.pcm

        client = client or self._rng.choice(self._clients)
        started = time.monotonic()
        texts = []
        async for update in client.stream(paced(whole(), RawFormat()), Config(raw=RawFormat())):
            if update.is_final:
                texts.append(update.segment.text)
                self.final_lags.append(time.monotonic() - started - update.processed_seconds)
        return "right" if "\n".join(texts) == clip.live_text_alone else "WRONG"

    async def _dropped(self, clip: Clip) -> str:
        async with AsyncClient(self._server.address) as client:
            call = self._rng.choice(
                [lambda: self._stream(clip, client), lambda: client.recognize(clip.file)]
            )
            with suppress(TimeoutError):
                await asyncio.wait_for(call(), self._rng.uniform(0, 1))
        return "hung up"

    async def _bad_input(self, _: Clip) -> str:
        try:
            await self._rng.choice(self._clients).recognize(self._rng.choice(BAD_INPUT))
        except ParaserveError as error:
            if error.status == "INVALID_ARGUMENT":
                return "told why"
            raise
        return "WRONG"

    async def _kill_a_worker(self) -> None:
        await asyncio.sleep(self._seconds / 10)
        self._killed_at = time.monotonic()
        max(self._server.process.children(), key=lambda child: child.pid).kill()


async def streams_admitted(server: harness.Server) -> int:
    """From the fraction of the server that one open stream holds."""
    fractions: list[float] = []

    async def packets() -> AsyncIterator[bytes]:
        await asyncio.sleep(1)
        fractions.append(
            await asyncio.to_thread(server.metric, "paraserve_saturation_ratio", limit="streams")
        )
        yield b""

    async with AsyncClient(server.address) as client:
        async for _ in client.stream(packets()):
            pass
    return int(1 / fractions[0])


def run(arguments: Namespace, targets: harness.Targets) -> None:
    if arguments.toys:
        models = ["--model=demo", "--model=demo-streaming"]
    else:
        models = harness.model_options(arguments.models, "large", "large-streaming")
    clips = read_clips(arguments.audio)[:CLIPS]
    mean_seconds = np.mean([clip.seconds for clip in clips])

    with harness.serve(*models, "--device=cpu", "--workers=2") as server:
        plan = Plan(server.address, concurrency=8, streams=1, seconds=10)
        clips = decode_alone(plan, clips)
        files = runner.measure(replace(plan, streams=0), clips, 1).requests_a_second
        streams = process.run_loop(streams_admitted(server))
        print(f"{files:.1f} files a second, or {streams} streams")
        soak = Soak(server, clips, 60 * arguments.minutes)
        # Either kind of load would fill the server by itself.
        process.run_loop(soak.run(files, streams / mean_seconds, arguments.cap_mb))
        time.sleep(2)
        held = server.metric("paraserve_saturation_ratio")

    for outcome, count in sorted(soak.outcomes.items()):
        print(f"{count:8} {outcome}")
    print(
        "Lag of finals, p50 and p99: {:.2f} s, {:.2f} s".format(
            *np.percentile(soak.final_lags, [50, 99])
        )
    )
    for fault in ("WRONG", "HUNG", "FAILED"):
        targets.at_most(
            fault, sum(n for outcome, n in soak.outcomes.items() if fault in outcome), 0
        )
    _, second, _, last = map(np.median, np.array_split(soak.megabytes, 4))
    print(f"Memory: {second:.0f} MB, then {last:.0f} MB; at most {max(soak.megabytes):.0f} MB")
    targets.at_most("memory in the last quarter against the second", last / second, 1.05)
    targets.at_most("share of the limits still held afterwards", held, 0)


ARGUMENTS = [
    cli.AUDIO,
    cli.MODELS,
    cli.Argument("--minutes", type=float, default=20),
    cli.Argument("--cap-mb", type=float, default=2500, help="the run stops beyond this"),
    cli.Argument("--toys", action="store_true", help="far more calls, on the toy models"),
]
BENCHMARK = cli.Benchmark(__doc__, run, ARGUMENTS)

if __name__ == "__main__":
    cli.main(BENCHMARK, ["hostile", "long"])
