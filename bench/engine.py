"""The time of one batch on the device, by precision and size, with no server around it."""

import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from lib import harness
from paraserve.messages.arrays import SAMPLE_RATE
from paraserve.messages.description import ModelKind
from paraserve.messages.jobs import Utterance
from paraserve.messages.windows import Windows
from paraserve.models.loading import load_model
from paraserve.models.store.lookup import find_model
from paraserve.runtime.device import choose_device
from paraserve.settings import DeviceChoice, EngineOptions, Precision
from paraserve.tools.load.plan import read_clips

CLIP_SECONDS, CHUNK_SECONDS = 5, 0.6


def median_seconds(run: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:])


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--device", type=DeviceChoice.parse, default=DeviceChoice())
    parser.add_argument("--precision", type=Precision, default=Precision.AUTO)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--repeats", type=int, default=7)
    arguments = parser.parse_args()
    options = EngineOptions(device=arguments.device, precision=arguments.precision)
    device = choose_device(options.device, options.precision)
    speech = np.concatenate([clip.samples for clip in read_clips(arguments.audio)])
    starts = np.random.default_rng(0).integers(len(speech) - CLIP_SECONDS * SAMPLE_RATE, size=2048)
    clips = [speech[start : start + CLIP_SECONDS * SAMPLE_RATE] for start in starts]

    for name in ("large", "large-streaming"):
        loaded = load_model(find_model(str(arguments.models / name)), device, options)
        info, model = loaded.description, loaded.model
        for size in arguments.sizes:
            if info.kind is ModelKind.STREAMING:
                size, chunks = 4 * size if device.is_cuda and size > 1 else size, []
                for clip in clips[:size]:
                    windows = Windows(0, model.description.frame_rate)
                    windows.push(clip)
                    chunks.append(windows.flush()[2])
                run = partial(model.run, chunks, model.new_pool(size), range(size))
            else:
                run = partial(model.run, [Utterance(clip) for clip in clips[:size]])
            seconds = median_seconds(run, arguments.repeats)
            speed = (
                size
                * (CHUNK_SECONDS if info.kind is ModelKind.STREAMING else CLIP_SECONDS)
                / seconds
            )
            print(
                f"{name} {info.precision}, batch {size}: {seconds * 1e3:.1f} ms, {speed:.0f}x",
                flush=True,
            )


if __name__ == "__main__":
    main()
