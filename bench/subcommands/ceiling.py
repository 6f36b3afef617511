"""Where one core's time goes, and how fast it would be if only the int8 products took any."""

import statistics
from argparse import Namespace

from lib import cli, corpora, harness, profiler, timing
from paraserve.process import usable_cores

# The profiler keeps a million events.
CLIPS = 40


def run(arguments: Namespace, targets: harness.Targets) -> None:
    clips = corpora.thinned_clips(arguments.audio, CLIPS)
    callers = 2 * usable_cores()
    for name in ("large", "large-sense-voice"):
        folder = arguments.models / name
        ceiling = profiler.ceiling(folder, [clip.samples for clip in clips])
        with harness.serve_with_client("--model", folder, "--device=cpu") as (_, client):
            speeds = [timing.server_speed(client, 2 * clips, callers)[0] for _ in range(3)]
        speed = statistics.median(speeds)
        targets.at_least(f"{speed:.1f}x through gRPC, against the ceiling", speed / ceiling, 0.85)


BENCHMARK = cli.Benchmark(__doc__, run, [cli.AUDIO, cli.MODELS])
