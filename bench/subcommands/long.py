"""Memory, lag and the clock over hours of audio, against ten minutes of it."""

import argparse
import itertools
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile

from lib import harness
from paraserve.audio.files import read_samples
from paraserve.client import Client, Config, RawFormat, Segment
from paraserve.messages.arrays import SAMPLE_RATE
from paraserve.models.store.folder import BUNDLED

NAMES = ("beijing", "hello", "digits-zh", "mixed", "tuhao")
PACKET_SAMPLES = SAMPLE_RATE // 10
# Each clip ends with this much silence, and the loop with a second more.
LAST_WORD_BEFORE_END_SECONDS = 1.25


def speech_loop() -> np.ndarray:
    clips = (
        np.pad(read_samples(BUNDLED / f"clips/{name}.flac"), (0, SAMPLE_RATE)) for name in NAMES
    )
    return (np.concatenate(list(clips)) * 32767).astype("<i2")


@contextmanager
def measured() -> Iterator[tuple[Client, list[float]]]:
    """A fresh server; afterwards the list holds its resident memory, sampled throughout."""
    samples, done = [], threading.Event()
    with harness.serve("--model=demo", "--model=demo-streaming", "--device=cpu") as server:

        def sample() -> None:
            while not done.wait(0.1):
                samples.append(server.resident_megabytes())

        (thread := threading.Thread(target=sample)).start()
        with Client(server.address) as client:
            yield client, samples
        done.set()
        thread.join()


def clock_error(last: Segment, seconds: float) -> float:
    return abs(last.words[-1].end_seconds - (seconds - LAST_WORD_BEFORE_END_SECONDS))


def recording(loop: np.ndarray, repeats: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder, measured() as (client, memory):
        with soundfile.SoundFile(path := Path(folder) / "long.flac", "w", SAMPLE_RATE, 1) as file:
            for _ in range(repeats):
                file.write(loop)
        transcript = client.recognize(path, Config(word_times=True))
    return max(memory), clock_error(transcript.segments[-1], repeats * len(loop) / SAMPLE_RATE)


def stream(loop: np.ndarray, repeats: int, pace: float) -> tuple[float, float, list[float]]:
    def packets() -> Iterator[bytes]:
        for repeat, start in itertools.product(range(repeats), range(0, len(loop), PACKET_SAMPLES)):
            packet = loop[start : start + PACKET_SAMPLES]
            position = repeat * len(loop) + start + len(packet)
            time.sleep(max(0, started + position / SAMPLE_RATE / pace - time.monotonic()))
            yield packet.tobytes()

    lags = []
    with measured() as (client, memory):
        started = time.monotonic()
        for update in client.stream(packets(), Config(raw=RawFormat(), word_times=True)):
            lags.append(time.monotonic() - started - update.processed_seconds / pace)
            last = update.segment
    return max(memory), clock_error(last, repeats * len(loop) / SAMPLE_RATE), lags


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pace", type=float, default=40, help="of the streams, times real time")
    pace, targets, loop = parser.parse_args().pace, harness.Targets(), speech_loop()
    ten_minutes = -(-600 * SAMPLE_RATE // len(loop))

    (short, _), (long, error) = (recording(loop, ten_minutes * each) for each in (1, 18))
    targets.at_most(f"3 h recording, memory against 10 min ({short:.0f} MB)", long / short, 1.2)
    targets.at_most("3 h recording, error in the last word's end, s", error, 0.3)

    (short, _, _), (long, error, lags) = (stream(loop, ten_minutes * each, pace) for each in (1, 6))
    targets.at_most(f"1 h stream, memory against 10 min ({short:.0f} MB)", long / short, 1.2)
    targets.at_most("1 h stream, error in the last word's end, s", error, 0.3)
    first, *_, last = (np.median(part) for part in np.array_split(lags, 6))
    name = f"1 h stream, median lag in its last sixth against its first ({1000 * first:.1f} ms)"
    targets.at_most(name, last / first, 1.2)
    targets.finish()


if __name__ == "__main__":
    main()
