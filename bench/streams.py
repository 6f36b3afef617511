"""Live streams a core on a CPU: Paraserve through gRPC against sherpa-onnx in process."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import sherpa_onnx

from lib import harness
from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.process import usable_cores
from paraserve.tools.load import display, runner
from paraserve.tools.load.plan import Plan, decode_alone, read_clips
from paraserve.types import LiveOptions
from subcommands import ceiling as limit

CLIPS, CHUNK_MS = 24, 600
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
    started = time.perf_counter()
    with ThreadPoolExecutor(cores) as pool:
        list(pool.map(decode, sorted(clips, key=len, reverse=True)))
    return sum(map(len, clips)) / SAMPLE_RATE / (time.perf_counter() - started)


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--seconds", type=float, default=30, help="of each step of the ramp")
    parser.add_argument("--plot", type=Path)
    arguments, cores, targets = parser.parse_args(), usable_cores(), harness.Targets()
    folder = arguments.models / "large-streaming"
    clips = read_clips(arguments.audio)
    clips = harness.thinned(CLIPS, clips)
    samples = [clip.samples for clip in clips]
    print(harness.describe_machine())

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
    targets.at_least("streams against the ceiling", ours / limit.ceiling(folder, samples), 0.8)
    targets.finish()


if __name__ == "__main__":
    main()
