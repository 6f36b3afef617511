"""Live streams without interims against those with them, on both Paraformers and a CPU."""

from argparse import Namespace
from dataclasses import replace
from functools import partial

from lib import cli, corpora, harness
from paraserve.process import usable_cores
from paraserve.tools.load import runner
from paraserve.tools.load.plan import Plan, decode_alone
from paraserve.types import LiveOptions

CLIPS = 24


def run(arguments: Namespace, targets: harness.Targets) -> None:
    most = {}
    clips = corpora.thinned_clips(arguments.audio, CLIPS)
    models = harness.model_options(arguments.models, "large", "large-streaming")
    with harness.serve(*models, "--device=cpu", "--max-streams=4096") as server:
        plan = Plan(server.address, streams=8 * usable_cores(), seconds=arguments.seconds)
        for interims in (True, False):
            plan = replace(plan, live=LiveOptions(interims))
            measure = partial(runner.measure, clips=decode_alone(plan, clips), processes=1)
            reports = list(runner.ramp(plan, arguments.bound_ms, measure))
            harness.print_reports(reports)
            most[interims] = runner.most_streams(reports, arguments.bound_ms)
            targets.at_most("transcripts changed", sum(r.transcripts_changed for r in reports), 0)
            plan = replace(plan, streams=2 * most[interims] or 1)
    targets.at_least(f"{most[False]} streams against {most[True]}", most[False] / most[True], 2.5)


ARGUMENTS = [
    cli.AUDIO,
    cli.MODELS,
    cli.seconds(30, "of each step of the ramp"),
    cli.Argument("--bound-ms", type=float, default=1000, help="for the p99 latency"),
]
BENCHMARK = cli.Benchmark(__doc__, run, ARGUMENTS)
