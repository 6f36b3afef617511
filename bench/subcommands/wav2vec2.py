"""wav2vec2 on a CPU: Paraserve through gRPC against transformers in process, taking turns.

Run it in the environment of models/requirements.txt, with Paraserve installed there too.
"""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
import transformers

from lib import harness
from paraserve.client import Client
from paraserve.models.store.catalogue import CATALOGUE
from paraserve.process import usable_cores
from paraserve.tools.load.plan import Clip, read_clips


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--every", type=int, default=3, help="use every nth recording")
    arguments, cores, targets = parser.parse_args(), usable_cores(), harness.Targets()
    clips = sorted(read_clips(arguments.audio)[:: arguments.every], key=lambda clip: -clip.seconds)
    repository = CATALOGUE["wav2vec2-en"].huggingface
    model = transformers.Wav2Vec2ForCTC.from_pretrained(repository).eval()
    extractor = transformers.Wav2Vec2FeatureExtractor.from_pretrained(repository)

    def theirs(clip: Clip) -> None:
        samples = np.frombuffer(clip.pcm, "<i2") / np.float32(32768)
        with torch.inference_mode():
            model(**extractor(samples, sampling_rate=16_000, return_tensors="pt")).logits.argmax(-1)

    def speed(hear: Callable[[Clip], object], callers: int) -> float:
        started = time.perf_counter()
        with ThreadPoolExecutor(callers) as pool:
            list(pool.map(hear, clips))
        return sum(clip.seconds for clip in clips) / (time.perf_counter() - started)

    print(harness.describe_machine())
    with (
        harness.serve("--model=wav2vec2-en", "--device=cpu") as server,
        Client(server.address) as client,
    ):
        torch.set_num_threads(cores)
        one_at_a_time = speed(theirs, 1)
        ours = speed(lambda clip: client.recognize(clip.file), 2 * cores)
        torch.set_num_threads(1)
        side_by_side = speed(theirs, cores)
    print(f"Paraserve {ours:.1f}x")
    print(f"transformers {one_at_a_time:.1f}x one at a time, {side_by_side:.1f}x side by side")
    targets.at_least("throughput against transformers", ours / max(one_at_a_time, side_by_side), 2)
    targets.finish()


if __name__ == "__main__":
    main()
