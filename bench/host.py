"""The host's CPU time for a request and for a second of a live stream, outside the model.

The toy models stand in for a GPU, in an engine process whose model threads are left out.
"""

import random
import subprocess
import sys
from argparse import Namespace
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil

from lib import cli, corpora, harness
from paraserve.tools.load import runner
from paraserve.tools.load.plan import Clip, Plan, decode_alone, read_clips
from paraserve.tools.load.report import Report

WORKERS = 2
SECONDS = 15
ENGINE = "the engine's loop"
STREAMS = "a stream-second"
Loads = dict[str, tuple[Plan, list[Clip], float]]
# Thread names, which Linux cuts to 15 characters.
STAGES = {"audio": "threads for audio", "grpc": "gRPC's threads", "event_engine": "gRPC's threads"}


def cpu_by_stage(server: harness.Server) -> Counter[str]:
    """The workers' stages, and the engine's event loop."""
    seconds: Counter[str] = Counter()
    _, engine, *workers = sorted(server.process.children(), key=lambda each: each.pid)
    seconds[ENGINE] = sum(sum(each[1:]) for each in engine.threads() if each.id == engine.pid)
    for process in workers:
        for thread in process.threads():
            name = Path(f"/proc/{process.pid}/task/{thread.id}/comm").read_text().strip()
            stage = next(
                (stage for part, stage in STAGES.items() if name.startswith(part)), "other"
            )
            seconds["event loops" if thread.id == process.pid else stage] += sum(thread[1:])
    return seconds


def count_units(report: Report) -> float:
    return report.seconds * (report.requests_a_second or report.stream_audio_seconds_a_second)


def empty_server_ms(plan: Plan, clips: list[Clip]) -> float:
    """What gRPC alone takes for the same load."""
    address = f"127.0.0.1:{harness.free_ports(1)[0]}"
    command = [sys.executable, Path(__file__).parent / "lib/empty_server.py", address]
    with ExitStack() as stack:
        servers = []
        for _ in range(WORKERS):
            servers.append(stack.enter_context(psutil.Popen(command, stdout=subprocess.PIPE)))
            stack.callback(servers[-1].kill)
            servers[-1].stdout.readline()
        before = sum(sum(each.cpu_times()[:2]) for each in servers)
        report = runner.measure(replace(plan, server=address), clips, 1)
        spent = sum(sum(each.cpu_times()[:2]) for each in servers) - before
    return 1000 * spent / count_units(report)


def measure(vad: str, loads: Loads, targets: harness.Targets) -> dict[str, Counter[str]]:
    """For each load, the milliseconds of each stage."""
    results = {}
    models = "--model=demo", "--model=demo-streaming"
    settings = "--device=cpu", f"--workers={WORKERS}", "--threads=1", "--max-streams=4096"
    with harness.serve(*models, *settings, f"--vad={vad}") as server:
        for unit, (plan, clips, _) in loads.items():
            plan = replace(plan, server=server.address)
            clips = decode_alone(plan, clips)
            before = cpu_by_stage(server)
            report = runner.measure(plan, clips, 1)
            spent = cpu_by_stage(server) - before
            units = count_units(report)
            results[unit] = Counter({stage: 1000 * each / units for stage, each in spent.items()})
            stages = (f"{stage} {ms:.2f}" for stage, ms in results[unit].most_common())
            print(f"--vad {vad}, ms for {unit}: {', '.join(stages)}")
            faults = report.transcripts_changed + sum(report.errors.values())
            targets.at_most("errors and changed transcripts", faults, 0)
    return results


def run(arguments: Namespace, targets: harness.Targets) -> None:
    speech = b"".join(clip.pcm for clip in read_clips(arguments.audio))
    lengths = np.linspace(3, 7, 41).tolist()
    random.shuffle(lengths)
    base = Plan("", seconds=SECONDS)
    files = corpora.cut(speech, lengths)
    calls = corpora.cut(speech, [10, 11, 12])
    loads = {
        "a 5 s request, at 120 a second": (replace(base, rate=120), files, 1.6),
        "a 5 s request, from 64 callers": (replace(base, concurrency=64), files, 1.6),
        STREAMS: (replace(base, streams=120, model="demo-streaming"), calls, 2.5),
    }
    without, with_silero = (measure(vad, loads, targets) for vad in ("level", "silero"))
    for unit, (plan, clips, budget_ms) in loads.items():
        name = f"workers' ms for {unit} (an empty gRPC server: {empty_server_ms(plan, clips):.2f})"
        targets.at_most(name, without[unit].total() - without[unit][ENGINE], budget_ms)
    added = with_silero[STREAMS].total() - without[STREAMS].total()
    targets.at_most(f"ms that Silero adds to {STREAMS}, outside its model", added, 1.5)


BENCHMARK = cli.Benchmark(__doc__, run, [cli.AUDIO])

if __name__ == "__main__":
    cli.main(BENCHMARK)
