"""How long a 0.5 s request waits beside eight two-minute files from the same caller."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from lib import corpora, harness
from paraserve.client import Client
from paraserve.messages.arrays import SAMPLE_RATE
from paraserve.tools.load.plan import read_clips


def main() -> None:
    arguments, targets = harness.parser(__doc__).parse_args(), harness.Targets()
    speech = np.concatenate([clip.samples for clip in read_clips(arguments.audio)])
    short, piece, long = (
        corpora.wav(speech[SAMPLE_RATE:][: int(n * SAMPLE_RATE)]) for n in (0.5, 20, 120)
    )
    with (
        harness.serve("--model=wav2vec2-en", "--max-queued-seconds=2000") as server,
        Client(server.address) as client,
        ThreadPoolExecutor(8) as pool,
    ):

        def seconds(file: bytes) -> float:
            started = time.monotonic()
            client.recognize(file)
            return time.monotonic() - started

        alone, one_piece = min(map(seconds, [short] * 3)), max(pool.map(seconds, [piece] * 2))
        files, waits = [pool.submit(seconds, long) for _ in range(8)], []
        while not any(each.done() for each in files):
            time.sleep(0.5)
            waits.append(seconds(short) - alone)
    print(f"{len(waits)} requests; median wait {np.median(waits):.2f} s; a piece {one_piece:.2f} s")
    targets.at_most("longest wait, in pieces", max(waits) / one_piece, 1)
    targets.finish()


if __name__ == "__main__":
    main()
