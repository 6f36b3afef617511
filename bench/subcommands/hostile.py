"""One ordinary client, beside each hostile case at two sizes."""

import asyncio
import itertools
import multiprocessing
import os
import re
import tempfile
import time
from argparse import Namespace
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

from lib import cli, corpora, harness
from lib.hostile_cases import CASES, KEY, Hostile
from paraserve import process
from paraserve.client import AsyncClient, Config, Credentials, Finalise, ParaserveError, RawFormat
from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.tools.load.pacing import paced

SHORT_SECONDS = 2
RECOVERY_SECONDS = 25


@dataclass
class Measured:
    latencies: dict[str, list[float]] = field(default_factory=lambda: {"file": [], "live": []})
    errors: list[str] = field(default_factory=list)
    megabytes: float = 0

    def p99(self, kind: str) -> float:
        return float(np.percentile(self.latencies[kind] or [np.inf], 99))


async def ordinary(server: harness.Server, speech: Floats, seconds: float) -> Measured:
    """Short files, each on a new connection, and one short live stream after another."""
    measured = Measured()
    end = time.monotonic() + seconds
    short = speech[: SHORT_SECONDS * SAMPLE_RATE]

    async def file(client: AsyncClient) -> None:
        started = time.monotonic()
        await client.recognize(corpora.wav(short))
        measured.latencies["file"].append(time.monotonic() - started)
        await asyncio.sleep(0.2)

    async def live(client: AsyncClient) -> None:
        async def whole() -> AsyncIterator[bytes | Finalise]:
            yield corpora.pcm16(short).tobytes()

        started = time.monotonic()
        async for update in client.stream(paced(whole(), RawFormat()), Config(raw=RawFormat())):
            measured.latencies["live"].append(time.monotonic() - started - update.processed_seconds)

    async def keep_calling(call: Callable[[AsyncClient], Awaitable[None]]) -> None:
        while time.monotonic() < end:
            try:
                async with (
                    asyncio.timeout(60),
                    AsyncClient(server.address, Credentials("ordinary")) as client,
                ):
                    await call(client)
            except (ParaserveError, TimeoutError) as error:
                measured.errors.append(repr(error))
                await asyncio.sleep(0.2)

    async def watch_memory() -> None:
        while time.monotonic() < end:
            measured.megabytes = max(measured.megabytes, server.resident_megabytes())
            await asyncio.sleep(0.2)

    await asyncio.gather(keep_calling(file), keep_calling(live), watch_memory())
    return measured


def attack(hostile: Hostile, case: str, parent: Connection) -> None:
    async def run() -> None:
        task = asyncio.create_task(hostile.run(case, lambda: parent.send(None)))
        await asyncio.to_thread(parent.recv)
        if task.done():
            task.result()
        parent.send(dict(hostile.outcomes))
        os._exit(0)

    os.nice(5)  # It shares the server's cores, as a real caller would not.
    process.raise_descriptor_limit()
    process.run_loop(run())


def beside(
    server: harness.Server, speech: Floats, hostile: Hostile, case: str, seconds: float
) -> tuple[Measured, dict]:
    context = multiprocessing.get_context("spawn")
    mine, theirs = context.Pipe()
    child = context.Process(target=attack, args=(hostile, case, theirs), daemon=True)
    child.start()
    theirs.close()
    mine.recv()
    measured = process.run_loop(ordinary(server, speech, seconds))
    mine.send(None)
    outcomes = next(each for each in iter(mine.recv, 0) if each is not None)
    child.join()
    return measured, outcomes


async def longest_batch(server: harness.Server, speech: Floats) -> float:
    """Two at once, so that each has one core."""
    async with AsyncClient(server.address, Credentials("ordinary")) as client:
        started, file = time.monotonic(), corpora.wav(speech[: 20 * SAMPLE_RATE])
        await asyncio.gather(*(client.recognize(file) for _ in range(process.usable_cores())))
        return time.monotonic() - started


def settled_megabytes(server: harness.Server, wanted: float = 0) -> float:
    deadline = time.monotonic() + RECOVERY_SECONDS
    while server.own_megabytes() > wanted and time.monotonic() < deadline:
        time.sleep(1)
    return server.own_megabytes()


def run(arguments: Namespace, targets: harness.Targets) -> None:
    speech = corpora.speech(arguments.audio)[: 120 * SAMPLE_RATE]
    models = harness.model_options(arguments.models, "large", "large-streaming")
    tokens = (arguments.models / "large/tokens.txt").read_text("utf-8")
    characters = re.findall("(?m)^([一-龥]) ", tokens)
    with tempfile.TemporaryDirectory() as folder:
        keys = Path(folder, "keys")
        keys.write_text(f"ordinary\n{KEY}")
        with harness.serve(
            *models, "--device=cpu", "--workers=2", f"--api-keys-file={keys}"
        ) as server:
            batch = min(process.run_loop(longest_batch(server, speech)) for _ in range(3))
            idle = process.run_loop(ordinary(server, speech, arguments.seconds))
            at_rest = settled_megabytes(server)
            bounds = {kind: 3 * idle.p99(kind) + batch for kind in idle.latencies}
            print(f"At rest {at_rest:.0f} MB; a batch {batch:.2f} s")
            print(*(f"Idle {kind} p99: {idle.p99(kind):.3f} s." for kind in bounds))
            for case, scale in itertools.product(arguments.only, arguments.scales):
                hostile = Hostile(server.address, server.http, speech, characters, scale)
                measured, outcomes = beside(server, speech, hostile, case, arguments.seconds)
                print(f"{case} x{scale} got {outcomes}", *set(measured.errors))
                for kind, bound in bounds.items():
                    targets.at_most(f"  {kind} p99, s", measured.p99(kind), round(bound, 3))
                targets.at_most("  errors", len(measured.errors), 0)
                targets.at_most("  peak MB", measured.megabytes, arguments.cap_mb)
                after = settled_megabytes(server, 1.1 * at_rest)
                targets.at_most("  memory afterwards", after / at_rest, 1.1)


ARGUMENTS = [
    cli.AUDIO,
    cli.MODELS,
    cli.seconds(12, "of each case"),
    cli.Argument("--cap-mb", type=float, default=8000, help="for all processes together"),
    cli.only(CASES),
    cli.Argument("--scales", nargs="+", type=int, default=[1, 10]),
]
BENCHMARK = cli.Benchmark(__doc__, run, ARGUMENTS)
