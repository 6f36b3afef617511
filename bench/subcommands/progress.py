"""A long recording with progress: its first segment, and its throughput against `Recognize`."""

import statistics
import time
from argparse import Namespace
from functools import partial

from lib import cli, corpora, harness, timing
from paraserve.messages.arrays import SAMPLE_RATE
from paraserve.process import usable_cores


def run(arguments: Namespace, targets: harness.Targets) -> None:
    speech = corpora.speech(arguments.audio)
    file = corpora.wav(speech)
    piece = corpora.wav(speech[: 20 * SAMPLE_RATE])
    cores = usable_cores()
    options = "--model", arguments.models / "large", "--device=cpu"
    firsts, ratios = [], []
    with harness.serve_with_client(*options) as (_, client):
        seconds = partial(timing.seconds, client.recognize)
        for _ in range(arguments.rounds):
            # A long recording's pieces each have one core.
            one_piece = max(timing.side_by_side(seconds, [piece] * cores, cores))
            plain = seconds(file)
            started = time.monotonic()
            times = [time.monotonic() - started for _ in client.recognize_with_progress(file)]
            firsts.append(times[0] / one_piece)
            ratios.append(plain / times[-1])
    print(f"{len(speech) / SAMPLE_RATE:.0f} s in {plain:.1f} s")
    targets.at_most("first segment, in pieces", statistics.median(firsts), 2)
    targets.at_least("throughput against Recognize", statistics.median(ratios), 0.97)


BENCHMARK = cli.Benchmark(__doc__, run, [cli.AUDIO, cli.MODELS, cli.ROUNDS])
