"""Live streams a core on a CPU: Paraserve through gRPC against sherpa-onnx in process."""

from argparse import Namespace
from functools import partial
from pathlib import Path

import sherpa_onnx

from lib import cli, corpora, harness, profiler, timing
from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.process import usable_cores
from paraserve.tools.load import display, runner
from paraserve.tools.load.plan import Plan, decode_alone
from paraserve.types import LiveOptions

CLIPS = 24
CHUNK_MS = 600
CHUNK_SAMPLES = CHUNK_MS * SAMPLE_RATE // 1000
# No pause ends a sentence, so the server skips no silence and both sides decode the same audio.
NO_PAUSES = LiveOptions(end_silence_ms=10_000, max_sentence_ms=30_000)


def sherpa_streams(folder: Path, clips: list[Floats], cores: int) -> float:
    """Seconds of audio a second, flat out: more streams than this would fall behind for good."""
    recognizer = sherpa_onnx.OnlineRecognizer.from_paraformer(
        *(str(folder / name) for name in ("tokens.txt", "encoder.int8.onnx", "decoder.int8.onnx")),
        num_threads=1,
    )

    def decode(clip: Floats) -> None:
        stream = recognizer.create_stream()
        for start in range(0, len(clip), CHUNK_SAMPLES):
            stream.accept_waveform(SAMPLE_RATE, clip[start : start + CHUNK_SAMPLES])
            if start + CHUNK_SAMPLES >= len(clip):
                stream.set_option("is_final", "1")
                stream.input_finished()
            while recognizer.is_ready(stream):
                recognizer.decode_stream(stream)

    decode(clips[0][:SAMPLE_RATE])
    seconds, _ = timing.timed(decode, sorted(clips, key=len, reverse=True), cores)
    return sum(map(len, clips)) / SAMPLE_RATE / seconds


def run(arguments: Namespace, targets: harness.Targets) -> None:
    folder = arguments.models / "large-streaming"
    cores = usable_cores()
    clips = corpora.thinned_clips(arguments.audio, CLIPS)
    samples = [clip.samples for clip in clips]

    with harness.serve("--model", folder, "--device=cpu", "--max-streams=4096") as server:
        before = sherpa_streams(folder, samples, cores)
        plan = Plan(
            server.address, streams=round(before), seconds=arguments.seconds, live=NO_PAUSES
        )
        measure = partial(runner.measure, clips=decode_alone(plan, clips), processes=1)
        reports = list(runner.ramp(plan, CHUNK_MS, measure))
        theirs = (before + sherpa_streams(folder, samples, cores)) / 2
    harness.print_reports(reports)
    if arguments.plot:
        display.plot(reports, CHUNK_MS, arguments.plot)
    ours = runner.most_streams(reports, CHUNK_MS)
    print(f"Streams a core: Paraserve {ours / cores:.1f}, sherpa-onnx {theirs / cores:.1f}")
    targets.at_most("transcripts changed", sum(each.transcripts_changed for each in reports), 0)
    targets.at_least("streams against sherpa-onnx", ours / theirs, 2)
    targets.at_least("streams against the ceiling", ours / profiler.ceiling(folder, samples), 0.8)


ARGUMENTS = [
    cli.AUDIO,
    cli.MODELS,
    cli.seconds(30, "of each step of the ramp"),
    cli.Argument("--plot", type=Path),
]
BENCHMARK = cli.Benchmark(__doc__, run, ARGUMENTS)

if __name__ == "__main__":
    cli.main(BENCHMARK, ["finals-only", "agent"])
