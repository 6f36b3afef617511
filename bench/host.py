"""The host's CPU time for a request and for a second of a live stream, outside the model.

The toy models stand in for a GPU, in an engine process whose model threads are left out.
"""

import random
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

import harness
from gpu import cut
from paraserve.load import runner
from paraserve.load.plan import Plan, decode_alone, read_clips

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


def main() -> None:
    arguments, targets = harness.parser(__doc__).parse_args(), harness.Targets()
    speech = b"".join(clip.pcm for clip in read_clips(arguments.audio))
    lengths = np.linspace(3, 7, 41).tolist()
    random.shuffle(lengths)
    with harness.serve(
        "--model=demo",
        "--model=demo-streaming",
        "--device=cpu",
        "--workers=2",
        "--threads=1",
        "--max-streams=4096",
    ) as server:
        base = Plan(server.address, seconds=10)
        loads = {
            "a 5 s request": (replace(base, rate=120), cut(speech, lengths), 2),
            "a stream-second": (
                replace(base, streams=120, model="demo-streaming"),
                cut(speech, [10, 11, 12]),
                3,
            ),
        }
        for unit, (plan, clips, budget_ms) in loads.items():
            clips, before = decode_alone(plan, clips), cpu_by_stage(server)
            report = runner.measure(plan, clips, 1)
            spent = cpu_by_stage(server) - before
            units = report.seconds * (
                report.requests_a_second or report.stream_audio_seconds_a_second
            )
            for stage, seconds in spent.most_common():
                print(f"{stage:35}{1000 * seconds / units:6.2f} ms")
            outside = spent.total() - spent["model"]
            targets.at_most(f"ms for {unit}, outside the model", 1000 * outside / units, budget_ms)
    targets.finish()


if __name__ == "__main__":
    main()
