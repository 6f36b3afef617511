"""Every GPU target, through gRPC, with full-size models. Each part starts its own server."""

import random
import statistics
import subprocess
import time
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from lib import cli, harness, stock
from lib.corpora import cut
from paraserve.client import Client
from paraserve.tools.load import display, runner
from paraserve.tools.load.plan import BYTES_PER_SECOND, Clip, Plan, decode_alone, read_clips
from paraserve.tools.load.report import Report

LOOP_EXPORT = Path(__file__).parents[1] / "tests/exports/2024/model.onnx"
# The models that each part serves. The first takes the files.
PARTS = {
    "paraformer": ["large", "large-streaming"],
    "parakeet": ["large-parakeet"],
    "sense-voice": ["large-sense-voice"],
    "wav2vec2": ["large-wav2vec2"],
}
FILE_TARGETS = {"paraformer": 15_000, "parakeet": 10_000}


def gpu_megabytes() -> float:
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "--id=0"]
    with suppress(OSError):
        return float(subprocess.run(query, capture_output=True, check=True).stdout)
    return float("nan")


def median_ms(client: Client, clips: Sequence[Clip]) -> float:
    times = []
    for clip in clips:
        time.sleep(0.01)
        started = time.perf_counter()
        client.recognize(clip.file)
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times)


class Check:
    def __init__(
        self,
        server: harness.Server,
        targets: harness.Targets,
        speech: bytes,
        scale: float,
        seconds: float,
    ) -> None:
        self.targets = targets
        self._server, self._speech, self._scale = server, speech, scale
        self.files = cut(speech, np.linspace(3, 7, 101).tolist())
        random.Random(0).shuffle(self.files)
        self._calls = cut(speech, np.linspace(8, 14, 13).tolist())
        self._plan = Plan(server.address, seconds=seconds)

    def latency(self) -> float:
        with Client(self._server.address) as client:
            unseen = median_ms(client, cut(self._speech, np.linspace(4.8, 5.2, 60).tolist()))
            repeated = median_ms(client, cut(self._speech, [5] * 60))
        print(f"One 5 s request on an idle server: {repeated:.1f} ms at p50")
        self.targets.at_most("a new length against a repeated one", unseen / repeated, 1.05)
        return repeated

    def throughput(self) -> float:
        report = self._measure(self.files, concurrency=round(768 * self._scale))
        return report.request_audio_seconds_a_second

    def streams(self) -> None:
        report = self._measure(
            self._calls, streams=round(2000 * self._scale), model="large-streaming"
        )
        self.targets.at_most(
            f"{report.streams} streams, p99 interim ms", report.latency["interim"].p99_ms, 150
        )

    def mixed(self) -> None:
        load = {"streams": round(500 * self._scale), "concurrency": round(512 * self._scale)}
        report = self._measure(self.files[:40] + self._calls, **load)
        name = f"{report.streams} two-pass streams among files, p99 final ms"
        self.targets.at_most(name, report.latency["final"].p99_ms, 300)

    def _measure(self, clips: list[Clip], **load: object) -> Report:
        plan = replace(self._plan, **load)
        clips = decode_alone(plan, clips)
        with self._server.watch() as usage:
            report = runner.measure(plan, clips, max(1, round(5 * self._scale)))
        print(f"{display.describe(report)}: {usage[0]}; {gpu_megabytes():.0f} MB on the GPU")
        harness.print_reports([report])
        self.targets.at_most("errors", sum(report.errors.values()), 0)
        return report


def check_part(
    part: str, arguments: Namespace, options: list[str], speech: bytes, targets: harness.Targets
) -> None:
    models = (f"--model={arguments.models / name}" for name in PARTS[part])
    options = [f"--device={arguments.device}", "--max-streams=4096", *options]
    with harness.serve(*models, *options) as server:
        check = Check(server, targets, speech, arguments.scale, arguments.seconds)
        warm = gpu_megabytes()
        print(f"{part}: ready after {server.start_seconds:.0f} s with {warm:.0f} MB on the GPU")
        latency_ms = check.latency()
        speed = check.throughput()
        if part in FILE_TARGETS:
            targets.at_least("files of 3 to 7 s, times real time", speed, FILE_TARGETS[part])
        if part == "paraformer":
            targets.at_most("one 5 s request, p50 ms", latency_ms, 15)
            check.streams()
            check.mixed()
        targets.at_most("GPU memory after the loads against before", gpu_megabytes() / warm, 1.05)
    if part == "paraformer":
        graph = arguments.models / "large" / "model.onnx"
        theirs = stock.best_speed(graph, check.files, arguments.device)
        targets.at_least("files against the stock export", speed / theirs, 3)
        stock.alternate(LOOP_EXPORT, arguments.device)


def run(arguments: Namespace, targets: harness.Targets) -> None:
    speech = b"".join(clip.pcm for clip in read_clips(arguments.audio))
    print(f"{len(speech) / BYTES_PER_SECOND:.0f} s of speech")
    # The stock export keeps its GPU memory in this process, so its part comes last.
    for part in sorted(arguments.only, key=lambda part: part == "paraformer"):
        check_part(part, arguments, arguments.server_options, speech, targets)


ARGUMENTS = [
    cli.AUDIO,
    cli.MODELS,
    cli.only(PARTS),
    cli.seconds(20, "of each load"),
    cli.Argument("--scale", type=float, default=1, help="of each load, for smaller machines"),
    cli.Argument("--device", default="cuda"),
]
BENCHMARK = cli.Benchmark(__doc__, run, ARGUMENTS, takes_server_options=True)

if __name__ == "__main__":
    cli.main(BENCHMARK, ["simulated"])
