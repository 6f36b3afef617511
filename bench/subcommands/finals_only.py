"""Live streams without interims against those with them, on both Paraformers and a CPU."""

from dataclasses import replace
from functools import partial

from lib import harness
from paraserve.process import usable_cores
from paraserve.tools.load import runner
from paraserve.tools.load.plan import Plan, decode_alone, read_clips
from paraserve.types import LiveOptions

CLIPS = 24


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--seconds", type=float, default=30, help="of each step of the ramp")
    parser.add_argument("--bound-ms", type=float, default=1000, help="for the p99 latency")
    arguments, targets, most = parser.parse_args(), harness.Targets(), {}
    clips = harness.thinned(CLIPS, read_clips(arguments.audio))
    models = [f"--model={arguments.models / name}" for name in ("large", "large-streaming")]
    print(harness.describe_machine())
    with harness.serve(*models, "--device=cpu", "--max-streams=4096") as server:
        plan = Plan(server.address, streams=8 * usable_cores(), seconds=arguments.seconds)
        for interims in (True, False):
            plan = replace(plan, live=LiveOptions(interims))
            measure = partial(runner.measure, clips=decode_alone(plan, clips), processes=1)
            harness.print_reports(reports := [*runner.ramp(plan, arguments.bound_ms, measure)])
            most[interims] = runner.most_streams(reports, arguments.bound_ms)
            targets.at_most("transcripts changed", sum(r.transcripts_changed for r in reports), 0)
            plan = replace(plan, streams=2 * most[interims] or 1)
    targets.at_least(f"{most[False]} streams against {most[True]}", most[False] / most[True], 2.5)
    targets.finish()


if __name__ == "__main__":
    main()
