"""What Silero costs: Paraformer's throughput on a CPU with it, against the level detector."""

import statistics
from argparse import Namespace

from lib import cli, harness, timing
from paraserve.process import usable_cores
from paraserve.tools.load.plan import read_clips


def run(arguments: Namespace, targets: harness.Targets) -> None:
    clips = read_clips(arguments.audio)
    callers = 2 * usable_cores()
    command = "--model", arguments.models / "large", "--device=cpu"
    with (
        harness.serve_with_client(*command, "--vad=silero") as (_, with_silero),
        harness.serve_with_client(*command, "--vad=level") as (_, without),
    ):
        ratios = []
        for _ in range(arguments.rounds):
            ours, _ = timing.server_speed(with_silero, clips, callers)
            plain, _ = timing.server_speed(without, clips, callers)
            print(f"{ours:.1f}x with Silero, {plain:.1f}x without")
            ratios.append(ours / plain)
    targets.at_most("throughput lost, %", 100 * (1 - statistics.median(ratios)), 5)


BENCHMARK = cli.Benchmark(__doc__, run, [cli.AUDIO, cli.MODELS, cli.ROUNDS])
