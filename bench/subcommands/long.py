"""Memory, lag and the clock over hours of audio, against ten minutes of it."""

import itertools
import math
import tempfile
import threading
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile

from lib import cli, corpora, harness
from paraserve.audio.files import read_samples
from paraserve.client import Client, Config, RawFormat, Segment
from paraserve.messages.arrays import SAMPLE_RATE
from paraserve.models.store.folder import BUNDLED

NAMES = ("beijing", "hello", "digits-zh", "mixed", "tuhao")
SHORT_SECONDS = 600
PACKET_SAMPLES = SAMPLE_RATE // 10
# Each clip ends with this much silence, and the loop with a second more.
LAST_WORD_BEFORE_END_SECONDS = 1.25


def speech_loop() -> np.ndarray:
    clips = (
        np.pad(read_samples(BUNDLED / f"clips/{name}.flac"), (0, SAMPLE_RATE)) for name in NAMES
    )
    return corpora.pcm16(np.concatenate(list(clips)))


@contextmanager
def measured() -> Iterator[tuple[Client, list[float]]]:
    """A fresh server; afterwards the list holds its resident memory, sampled throughout."""
    samples = []
    done = threading.Event()
    with harness.serve("--model=demo", "--model=demo-streaming", "--device=cpu") as server:

        def sample() -> None:
            while not done.wait(0.1):
                samples.append(server.resident_megabytes())

        thread = threading.Thread(target=sample)
        thread.start()
        with Client(server.address) as client:
            yield client, samples
        done.set()
        thread.join()


def clock_error(last: Segment, seconds: float) -> float:
    return abs(last.words[-1].end_seconds - (seconds - LAST_WORD_BEFORE_END_SECONDS))


def recording(loop: np.ndarray, repeats: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder, measured() as (client, memory):
        path = Path(folder, "long.flac")
        with soundfile.SoundFile(path, "w", SAMPLE_RATE, 1) as file:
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


def run(arguments: Namespace, targets: harness.Targets) -> None:
    loop = speech_loop()
    ten_minutes = math.ceil(SHORT_SECONDS * SAMPLE_RATE / len(loop))

    short, _ = recording(loop, ten_minutes)
    long, error = recording(loop, 18 * ten_minutes)
    targets.at_most(f"3 h recording, memory against 10 min ({short:.0f} MB)", long / short, 1.2)
    targets.at_most("3 h recording, error in the last word's end, s", error, 0.3)

    short, _, _ = stream(loop, ten_minutes, arguments.pace)
    long, error, lags = stream(loop, 6 * ten_minutes, arguments.pace)
    targets.at_most(f"1 h stream, memory against 10 min ({short:.0f} MB)", long / short, 1.2)
    targets.at_most("1 h stream, error in the last word's end, s", error, 0.3)
    first, *_, last = (np.median(part) for part in np.array_split(lags, 6))
    name = f"1 h stream, median lag in its last sixth against its first ({1000 * first:.1f} ms)"
    targets.at_most(name, last / first, 1.2)


ARGUMENTS = [cli.Argument("--pace", type=float, default=40, help="of the streams, times real time")]
BENCHMARK = cli.Benchmark(__doc__, run, ARGUMENTS)
