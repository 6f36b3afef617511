"""Recordings on a CPU: Paraserve through gRPC against sherpa-onnx in process, taking turns."""

import logging
import statistics
import time
from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import sherpa_onnx
from onnxruntime.quantization import QuantType, quantize_dynamic

from lib import cli, corpora, harness, timing
from paraserve.client import Client, Config, RawFormat
from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.process import usable_cores
from paraserve.tools.load.plan import read_clips

TUNING_CLIPS = 24


@dataclass(frozen=True)
class Setting:
    callers: int
    threads: int
    batch: int


Decode = Callable[[list[Floats]], None]


def peer(folder: Path, setting: Setting, graph: str = "model.int8.onnx") -> Decode:
    recognizers = sherpa_onnx.OfflineRecognizer
    load = (
        recognizers.from_sense_voice
        if "sense-voice" in folder.name
        else recognizers.from_paraformer
    )
    recognizer = load(str(folder / graph), str(folder / "tokens.txt"), num_threads=setting.threads)

    def decode(batch: list[Floats]) -> None:
        streams = [recognizer.create_stream() for _ in batch]
        for stream, clip in zip(streams, batch, strict=True):
            stream.accept_waveform(SAMPLE_RATE, clip)
        recognizer.decode_streams(streams)

    return decode


def requantise(folder: Path) -> str:
    """Signed weights, which are faster than the published unsigned ones, but may saturate."""
    signed = folder / "signed.onnx"
    if not signed.exists():
        logging.disable(logging.WARNING)
        quantize_dynamic(
            folder / "model.onnx", signed, ["MatMul"], per_channel=True, weight_type=QuantType.QInt8
        )
    return signed.name


def latency_ratio(client: Client, decode: Decode, clip: Floats) -> float:
    pcm = corpora.pcm16(clip).tobytes()
    times: tuple[list[float], list[float]] = [], []
    calls = (lambda: client.recognize(pcm, Config(raw=RawFormat())), lambda: decode([clip]))
    for _ in range(15):
        for call, taken in zip(calls, times, strict=True):
            time.sleep(0.1)  # Lets the other's threads stop spinning.
            taken.append(timing.seconds(call))
    ours, theirs = map(statistics.median, times)
    print(f"One 5 s request: Paraserve {1000 * ours:.0f} ms, sherpa-onnx {1000 * theirs:.0f} ms")
    return ours / theirs


def sherpa_speed(
    folder: Path, setting: Setting, clips: list[Floats], graph: str = "model.int8.onnx"
) -> float:
    """Seconds of audio a second, from decoded samples, with batches sorted by length."""
    decode = peer(folder, setting, graph)
    decode(clips[:1])
    ordered = sorted(clips, key=len, reverse=True)
    batches = [
        ordered[start : start + setting.batch] for start in range(0, len(clips), setting.batch)
    ]
    seconds, _ = timing.timed(decode, batches, setting.callers)
    return sum(map(len, clips)) / SAMPLE_RATE / seconds


def run(arguments: Namespace, targets: harness.Targets) -> None:
    folder = arguments.models / arguments.model
    cores = usable_cores()
    clips = read_clips(arguments.audio)
    samples = [clip.samples for clip in clips]
    print(f"{len(clips)} clips, {sum(c.seconds for c in clips):.0f} s")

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
    with harness.serve_with_client(*command) as (server, client):
        print(client.models()[0])
        targets.at_most("cached start, s", server.start_seconds, 3)
        targets.at_most("memory at idle, MB", server.own_megabytes(), 600)
        five_seconds = np.concatenate(samples)[: 5 * SAMPLE_RATE]
        latency = latency_ratio(client, peer(folder, Setting(1, cores, 1)), five_seconds)
        targets.at_most("latency of one 5 s request against sherpa-onnx", latency, 0.65)
        _, alone = timing.server_speed(client, clips[:TUNING_CLIPS], 1)
        ratios = []
        changed = 0
        for _ in range(arguments.rounds):
            theirs = sherpa_speed(folder, best, samples)
            ours, texts = timing.server_speed(client, clips, 2 * cores)
            changed += sum(text != other for text, other in zip(alone, texts, strict=False))
            ratios.append(ours / theirs)
            print(f"Paraserve {ours:.1f}x, sherpa-onnx {theirs:.1f}x")
        time.sleep(5)
        targets.at_most("memory at idle after the load, MB", server.own_megabytes(), 600)
        print(f"RSS, which counts shared pages again: {server.resident_megabytes():.0f} MB")
    signed = sherpa_speed(folder, best, samples, requantise(folder))
    print(f"sherpa-onnx with weights requantised to signed int8: {signed:.1f}x")
    targets.at_most("transcripts changed by the load", changed, 0)
    targets.at_least("throughput against sherpa-onnx", statistics.median(ratios), 2)


ARGUMENTS = [
    cli.AUDIO,
    cli.MODELS,
    cli.ROUNDS,
    cli.Argument("--model", choices=["large", "large-sense-voice"], default="large"),
]
BENCHMARK = cli.Benchmark(__doc__, run, ARGUMENTS)

if __name__ == "__main__":
    cli.main(BENCHMARK, ["parakeet", "wav2vec2", "detector", "progress", "short-beside-long"])
