"""What Silero costs: Paraformer's throughput on a CPU with it, against the level detector."""

import statistics

from files import paraserve_speed
from lib import harness
from paraserve.client import Client
from paraserve.process import usable_cores
from paraserve.tools.load.plan import read_clips


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    arguments, targets = parser.parse_args(), harness.Targets()
    clips, callers = read_clips(arguments.audio), 2 * usable_cores()
    command = "--model", arguments.models / "large", "--device=cpu"
    print(harness.describe_machine())
    with (
        harness.serve(*command, "--vad=silero") as silero,
        harness.serve(*command, "--vad=level") as level,
        Client(silero.address) as with_silero,
        Client(level.address) as without,
    ):
        ratios = []
        for _ in range(arguments.rounds):
            ours, plain = (paraserve_speed(c, clips, callers)[0] for c in (with_silero, without))
            print(f"{ours:.1f}x with Silero, {plain:.1f}x without")
            ratios.append(ours / plain)
    targets.at_most("throughput lost, %", 100 * (1 - statistics.median(ratios)), 5)
    targets.finish()


if __name__ == "__main__":
    main()
