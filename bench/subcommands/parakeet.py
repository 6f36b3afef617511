"""Parakeet on a CPU: Paraserve through gRPC against sherpa-onnx in process, taking turns."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import sherpa_onnx

from lib import harness
from lib.corpora import rate_of
from paraserve.audio.files import read_samples
from paraserve.client import Client
from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.models.store.lookup import find_model
from paraserve.process import usable_cores
from paraserve.tools.eval.corpus import read_test_set

# Each form of the peer, with the suffix of its files and our target against it.
PEERS = {"fp32": ("", 2.0), "published int8": (".int8", 1.4), "requantised": (".signed", None)}


def open_peer(folder: Path, suffix: str, threads: int) -> Callable[[Floats], str]:
    graphs = (str(folder / f"{part}{suffix}.onnx") for part in ("encoder", "decoder", "joiner"))
    recognizer = sherpa_onnx.OfflineRecognizer.from_transducer(
        *graphs, str(folder / "tokens.txt"), threads, model_type="nemo_transducer"
    )

    def hear(samples: Floats) -> str:
        stream = recognizer.create_stream()
        stream.accept_waveform(SAMPLE_RATE, samples)
        recognizer.decode_stream(stream)
        return stream.result.text

    return hear


def timed(hear: Callable, items: Sequence, callers: int) -> tuple[float, list[str]]:
    started = time.perf_counter()
    with ThreadPoolExecutor(callers) as pool:
        texts = list(pool.map(hear, items))
    return time.perf_counter() - started, texts


def peak_megabytes(server: harness.Server) -> float:
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("test_set", type=Path, help="a folder with transcripts.tsv")
    parser.add_argument("--peer", type=Path, default=Path("build/models/parakeet-peer"))
    parser.add_argument("--rounds", type=int, default=3)
    arguments, cores, targets = parser.parse_args(), usable_cores(), harness.Targets()
    examples = sorted(read_test_set(arguments.test_set), key=lambda e: -e.audio.stat().st_size)
    said, files = [each.said for each in examples], [each.audio.read_bytes() for each in examples]
    clips = [read_samples(each.audio) for each in examples]
    seconds = sum(map(len, clips)) / SAMPLE_RATE
    print(f"{harness.describe_machine()}; sherpa-onnx {sherpa_onnx.__version__}; {seconds:.0f} s")

    find_model("parakeet")  # The download is not timed.
    cache = tempfile.TemporaryDirectory()
    command = "--model=parakeet", "--device=cpu", f"--cache-dir={cache.name}"
    with harness.serve(*command) as server:
        targets.at_most("first load, s", server.start_seconds, 120)
        targets.at_most("its peak memory, MB", peak_megabytes(server), 8000)
    with cache, harness.serve(*command) as server, Client(server.address) as client:
        targets.at_most("cached start, s", server.start_seconds, 4)
        targets.at_most("resident at idle, MB", server.resident_megabytes(), 900)
        for name, (suffix, target) in PEERS.items():
            peers = {n: open_peer(arguments.peer, suffix, cores // n) for n in {1, cores}}
            _, callers = min((timed(peer, clips[::8], n)[0], n) for n, peer in peers.items())
            ratios = []
            for _ in range(arguments.rounds):
                theirs, their_texts = timed(peers[callers], clips, callers)
                ours, texts = timed(lambda file: client.recognize(file).text, files, 2 * cores)
                ratios.append(theirs / ours)
                print(
                    f"Paraserve {seconds / ours:.1f}x at {rate_of(said, texts):.2f}% word error;"
                    f" {name}, {callers} at a time, {seconds / theirs:.1f}x at"
                    f" {rate_of(said, their_texts):.2f}%"
                )
            if target:
                targets.at_least(f"throughput against {name}", statistics.median(ratios), target)
        time.sleep(5)
        targets.at_most("resident at idle after the load, MB", server.resident_megabytes(), 900)
    targets.finish()


if __name__ == "__main__":
    main()
