"""A long recording with progress: its first segment, and its throughput against `Recognize`."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from lib import corpora, harness
from paraserve.client import Client
from paraserve.messages.arrays import SAMPLE_RATE
from paraserve.process import usable_cores
from paraserve.tools.load.plan import read_clips


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    arguments, targets = parser.parse_args(), harness.Targets()
    speech = np.concatenate([clip.samples for clip in read_clips(arguments.audio)])
    file, piece = corpora.wav(speech), corpora.wav(speech[: 20 * SAMPLE_RATE])
    with (
        harness.serve("--model", arguments.models / "large", "--device=cpu") as server,
        Client(server.address) as client,
        ThreadPoolExecutor(usable_cores()) as pool,
    ):

        def seconds(audio: bytes) -> float:
            started = time.monotonic()
            client.recognize(audio)
            return time.monotonic() - started

        firsts, ratios = [], []
        for _ in range(arguments.rounds):
            # A long recording's pieces each have one core.
            one_piece, plain = max(pool.map(seconds, [piece] * usable_cores())), seconds(file)
            started = time.monotonic()
            times = [time.monotonic() - started for _ in client.recognize_with_progress(file)]
            firsts.append(times[0] / one_piece)
            ratios.append(plain / times[-1])
    print(f"{harness.describe_machine()}; {len(speech) / SAMPLE_RATE:.0f} s in {plain:.1f} s")
    targets.at_most("first segment, in pieces", statistics.median(firsts), 2)
    targets.at_least("throughput against Recognize", statistics.median(ratios), 0.97)
    targets.finish()


if __name__ == "__main__":
    main()
