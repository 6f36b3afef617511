"""The time of one batch on the device, by precision and size, with no server around it."""

import statistics
from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from lib import cli, corpora, harness, timing
from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.messages.description import ModelKind
from paraserve.messages.jobs import Utterance
from paraserve.messages.windows import Windows
from paraserve.models.family import Model, StreamingModel
from paraserve.models.loading import load_model
from paraserve.models.store.lookup import find_model
from paraserve.runtime.device import choose_device
from paraserve.settings import DeviceChoice, EngineOptions, Precision

CLIP_SECONDS = 5
CHUNK_SECONDS = 0.6


def one_batch(model: Model, clips: Sequence[Floats]) -> tuple[Callable[[], object], float]:
    """What runs a batch with an item from each clip, and the seconds of audio in it."""
    size = len(clips)
    if not isinstance(model, StreamingModel):
        return partial(model.run, [Utterance(clip) for clip in clips]), size * CLIP_SECONDS
    chunks = []
    for clip in clips:
        windows = Windows(0, model.description.frame_rate)
        windows.push(clip)
        chunks.append(windows.flush()[2])
    return partial(model.run, chunks, model.new_pool(size), range(size)), size * CHUNK_SECONDS


def run(arguments: Namespace, targets: harness.Targets) -> None:
    options = EngineOptions(device=arguments.device, precision=arguments.precision)
    device = choose_device(options.device, options.precision)
    speech = corpora.speech(arguments.audio)
    starts = np.random.default_rng(0).integers(len(speech) - CLIP_SECONDS * SAMPLE_RATE, size=2048)
    clips = [speech[start : start + CLIP_SECONDS * SAMPLE_RATE] for start in starts]

    for name in ("large", "large-streaming"):
        loaded = load_model(find_model(str(arguments.models / name)), device, options)
        info = loaded.description
        for size in arguments.sizes:
            if info.kind is ModelKind.STREAMING and device.is_cuda and size > 1:
                size *= 4
            run_batch, audio_seconds = one_batch(loaded.model, clips[:size])
            run_batch()  # Warms it up.
            seconds = statistics.median(timing.seconds(run_batch) for _ in range(arguments.repeats))
            figures = f"{1000 * seconds:.1f} ms, {audio_seconds / seconds:.0f}x"
            print(f"{name} {info.precision}, batch {size}: {figures}", flush=True)


ARGUMENTS = [
    cli.AUDIO,
    cli.MODELS,
    cli.Argument("--device", type=DeviceChoice.parse, default=DeviceChoice()),
    cli.Argument("--precision", type=Precision, default=Precision.AUTO),
    cli.Argument("--sizes", type=int, nargs="+", default=[1, 8]),
    cli.Argument("--repeats", type=int, default=7),
]
BENCHMARK = cli.Benchmark(__doc__, run, ARGUMENTS)

if __name__ == "__main__":
    cli.main(BENCHMARK, ["ceiling"])
