"""The host's CPU time for a request and for a second of a live stream, outside the model.

The toy models stand in for a GPU, in an engine process whose model threads are left out.
"""

import random
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil

import harness
from gpu import cut
from paraserve.tools.load import runner
from paraserve.tools.load.plan import Clip, Plan, decode_alone, read_clips
from paraserve.tools.load.report import Report

WORKERS = 2
# Thread names, which Linux cuts to 15 characters.
STAGES = {
    "audio": "decoding and voice activity",
    "grpc": "gRPC's own threads",
    "event_engine": "gRPC's own threads",
}


def cpu_by_stage(server: harness.Server) -> Counter[str]:
    seconds: Counter[str] = Counter()
    for process in server.process.children():
        for thread in process.threads():
            name = Path(f"/proc/{process.pid}/task/{thread.id}/comm").read_text().strip()
            stage = next((stage for part, stage in STAGES.items() if name.startswith(part)), name)
            seconds["event loops, with their messages" if thread.id == process.pid else stage] += (
                thread.user_time + thread.system_time
            )
    return seconds


def count_units(report: Report) -> float:
    return report.seconds * (report.requests_a_second or report.stream_audio_seconds_a_second)


def empty_server_ms(plan: Plan, clips: list[Clip]) -> float:
    """What gRPC alone takes for the same load."""
    address = f"127.0.0.1:{harness.free_ports(1)[0]}"
    command = [sys.executable, Path(__file__).with_name("empty_server.py"), address]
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


def main() -> None:
    arguments, targets = harness.parser(__doc__).parse_args(), harness.Targets()
    speech = b"".join(clip.pcm for clip in read_clips(arguments.audio))
    lengths = np.linspace(3, 7, 41).tolist()
    random.shuffle(lengths)
    with harness.serve(
        "--model=demo",
        "--model=demo-streaming",
        "--device=cpu",
        f"--workers={WORKERS}",
        "--threads=1",
        "--max-streams=4096",
    ) as server:
        base, files = Plan(server.address, seconds=20), cut(speech, lengths)
        loads = {
            "a 5 s request, at 120 a second": (replace(base, rate=120), files, 2),
            "a 5 s request, from 64 callers": (replace(base, concurrency=64), files, 2),
            "a stream-second": (
                replace(base, streams=120, model="demo-streaming"),
                cut(speech, [10, 11, 12]),
                3,
            ),
        }
        for unit, (plan, clips, budget_ms) in loads.items():
            clips, before = decode_alone(plan, clips), cpu_by_stage(server)
            report = runner.measure(plan, clips, 1)
            spent, units = cpu_by_stage(server) - before, count_units(report)
            for stage, seconds in spent.most_common():
                print(f"{stage:35}{1000 * seconds / units:6.2f} ms")
            print(f"{'(an empty gRPC server)':35}{empty_server_ms(plan, clips):6.2f} ms")
            outside = spent.total() - spent["model"]
            targets.at_most(f"ms for {unit}, outside the model", 1000 * outside / units, budget_ms)
            faults = report.transcripts_changed + sum(report.errors.values())
            targets.at_most("errors and changed transcripts", faults, 0)
    targets.finish()


if __name__ == "__main__":
    main()
