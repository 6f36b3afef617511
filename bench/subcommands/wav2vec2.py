"""wav2vec2 on a CPU: Paraserve through gRPC against transformers in process, taking turns.

Run it in the environment of models/requirements.txt, with `.[dev]` installed there too.
"""

from argparse import Namespace
from collections.abc import Callable

from lib import cli, harness, timing
from paraserve.models.store.catalogue import CATALOGUE
from paraserve.process import usable_cores
from paraserve.tools.load.plan import Clip, read_clips


def run(arguments: Namespace, targets: harness.Targets) -> None:
    # Imported here, so that the help shows without them.
    import torch
    import transformers

    cores = usable_cores()
    clips = sorted(read_clips(arguments.audio)[:: arguments.every], key=lambda clip: -clip.seconds)
    repository = CATALOGUE["wav2vec2-en"].huggingface
    model = transformers.Wav2Vec2ForCTC.from_pretrained(repository).eval()
    extractor = transformers.Wav2Vec2FeatureExtractor.from_pretrained(repository)

    def theirs(clip: Clip) -> None:
        with torch.inference_mode():
            inputs = extractor(clip.samples, sampling_rate=16_000, return_tensors="pt")
            model(**inputs).logits.argmax(-1)

    def speed(hear: Callable[[Clip], object], callers: int) -> float:
        seconds, _ = timing.timed(hear, clips, callers)
        return sum(clip.seconds for clip in clips) / seconds

    with harness.serve_with_client("--model=wav2vec2-en", "--device=cpu") as (_, client):
        torch.set_num_threads(cores)
        one_at_a_time = speed(theirs, 1)
        ours = speed(lambda clip: client.recognize(clip.file), 2 * cores)
        torch.set_num_threads(1)
        side_by_side = speed(theirs, cores)
    print(f"Paraserve {ours:.1f}x")
    print(f"transformers {one_at_a_time:.1f}x one at a time, {side_by_side:.1f}x side by side")
    targets.at_least("throughput against transformers", ours / max(one_at_a_time, side_by_side), 2)


ARGUMENTS = [
    cli.AUDIO,
    cli.Argument("--every", type=int, default=3, help="use every nth recording"),
]
BENCHMARK = cli.Benchmark(__doc__, run, ARGUMENTS)
