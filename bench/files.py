"""Recordings on a CPU: Paraserve through gRPC against sherpa-onnx in process, taking turns."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import sherpa_onnx

import harness
from paraserve.arrays import SAMPLE_RATE, Floats
from paraserve.client import Client
from paraserve.cores import usable_cores
from paraserve.load.plan import Clip, read_clips

TUNING_CLIPS = 24


@dataclass(frozen=True)
class Setting:
    callers: int
    threads: int
    batch: int


def sherpa_speed(folder: Path, setting: Setting, clips: list[Floats]) -> float:
    """Seconds of audio a second, from decoded samples, with batches sorted by length."""
    recognizer = sherpa_onnx.OfflineRecognizer.from_paraformer(
        str(folder / "model.int8.onnx"), str(folder / "tokens.txt"), num_threads=setting.threads
    )

    def decode(batch: list[Floats]) -> None:
        streams = [recognizer.create_stream() for _ in batch]
        for stream, clip in zip(streams, batch, strict=True):
            stream.accept_waveform(SAMPLE_RATE, clip)
        recognizer.decode_streams(streams)

    decode(clips[:1])
    ordered = sorted(clips, key=len, reverse=True)
    batches = [
        ordered[start : start + setting.batch] for start in range(0, len(clips), setting.batch)
    ]
    started = time.perf_counter()
    with ThreadPoolExecutor(setting.callers) as pool:
        list(pool.map(decode, batches))
    return sum(map(len, clips)) / SAMPLE_RATE / (time.perf_counter() - started)


def paraserve_speed(client: Client, clips: list[Clip], callers: int) -> tuple[float, list[str]]:
    """The same, from the files as they are and in their own order."""
    started = time.perf_counter()
    with ThreadPoolExecutor(callers) as pool:
        texts = list(pool.map(lambda clip: client.recognize(clip.file).text, clips))
    return sum(clip.seconds for clip in clips) / (time.perf_counter() - started), texts


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    folder, cores, targets = arguments.models / "large", usable_cores(), harness.Targets()
    clips = read_clips(arguments.audio)
    samples = [np.frombuffer(clip.pcm, "<i2") / np.float32(32768) for clip in clips]
    print(
        f"{harness.describe_machine()}; {len(clips)} clips, {sum(c.seconds for c in clips):.0f} s"
    )

    tuning = samples[:: max(1, len(samples) // TUNING_CLIPS)]
    splits = dict.fromkeys([(cores, 1), (1, cores)])
    settings = [Setting(*split, batch) for split in splits for batch in (1, 4)]
    tried = {setting: sherpa_speed(folder, setting, tuning) for setting in settings}
    for setting, speed in tried.items():
        print(f"sherpa-onnx {sherpa_onnx.__version__}, {setting}: {speed:.1f}x")
    best = max(tried, key=tried.__getitem__)

    command = ("--model", folder, "--device=cpu")
    with harness.serve(*command):
        pass  # Fills the cache.
    with harness.serve(*command) as server, Client(server.address) as client:
        print(client.models()[0])
        targets.at_most("cached start, s", server.start_seconds, 3)
        targets.at_most("resident at idle, MB", server.resident_megabytes(), 600)
        _, alone = paraserve_speed(client, clips[:TUNING_CLIPS], 1)
        ratios, changed = [], 0
        for _ in range(arguments.rounds):
            theirs = sherpa_speed(folder, best, samples)
            ours, texts = paraserve_speed(client, clips, 2 * cores)
            changed += sum(text != other for text, other in zip(alone, texts, strict=False))
            ratios.append(ours / theirs)
            print(f"Paraserve {ours:.1f}x, sherpa-onnx {theirs:.1f}x")
        targets.at_most("resident at idle after the load, MB", server.resident_megabytes(), 600)
    targets.at_most("transcripts changed by the load", changed, 0)
    targets.at_least("throughput against sherpa-onnx", statistics.median(ratios), 1.7)
    targets.finish()


if __name__ == "__main__":
    main()
