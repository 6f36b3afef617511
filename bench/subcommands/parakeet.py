"""Parakeet on a CPU: Paraserve through gRPC against sherpa-onnx in process, taking turns."""

import statistics
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

import sherpa_onnx

from lib import cli, harness
from lib.corpora import rate_of
from lib.timing import timed
from paraserve.audio.files import read_samples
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


def peak_megabytes(server: harness.Server) -> float:
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def run(arguments: Namespace, targets: harness.Targets) -> None:
    cores = usable_cores()
    examples = sorted(read_test_set(arguments.test_set), key=lambda e: -e.audio.stat().st_size)
    said = [each.said for each in examples]
    files = [each.audio.read_bytes() for each in examples]
    clips = [read_samples(each.audio) for each in examples]
    seconds = sum(map(len, clips)) / SAMPLE_RATE
    print(f"sherpa-onnx {sherpa_onnx.__version__}; {seconds:.0f} s")

    find_model("parakeet")  # The download is not timed.
    cache = tempfile.TemporaryDirectory()
    command = "--model=parakeet", "--device=cpu", f"--cache-dir={cache.name}"
    with harness.serve(*command) as server:
        targets.at_most("first load, s", server.start_seconds, 120)
        targets.at_most("its peak memory, MB", peak_megabytes(server), 8000)
    with cache, harness.serve_with_client(*command) as (server, client):
        targets.at_most("cached start, s", server.start_seconds, 4)
        targets.at_most("memory at idle, MB", server.own_megabytes(), 900)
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
        targets.at_most("memory at idle after the load, MB", server.own_megabytes(), 900)


ARGUMENTS = [
    cli.TEST_SET,
    cli.Argument("--peer", type=Path, default=Path("build/models/parakeet-peer")),
    cli.ROUNDS,
]
BENCHMARK = cli.Benchmark(__doc__, run, ARGUMENTS)
