"""How long a 0.5 s request waits beside eight two-minute files from the same caller."""

import time
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from lib import cli, corpora, harness, timing
from paraserve.messages.arrays import SAMPLE_RATE


def run(arguments: Namespace, targets: harness.Targets) -> None:
    speech = corpora.speech(arguments.audio)
    short, piece, long = (
        corpora.wav(speech[SAMPLE_RATE:][: int(n * SAMPLE_RATE)]) for n in (0.5, 20, 120)
    )
    options = "--model=wav2vec2-en", "--max-queued-seconds=2000"
    waits = []
    with harness.serve_with_client(*options) as (_, client), ThreadPoolExecutor(8) as pool:
        seconds = partial(timing.seconds, client.recognize)
        alone = min(map(seconds, [short] * 3))
        one_piece = max(pool.map(seconds, [piece] * 2))
        files = [pool.submit(seconds, long) for _ in range(8)]
        while not any(each.done() for each in files):
            time.sleep(0.5)
            waits.append(seconds(short) - alone)
    print(f"{len(waits)} requests; median wait {np.median(waits):.2f} s; a piece {one_piece:.2f} s")
    targets.at_most("longest wait, in pieces", max(waits) / one_piece, 1)


BENCHMARK = cli.Benchmark(__doc__, run, [cli.AUDIO])
