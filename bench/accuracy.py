"""Word error on real clips through gRPC: against transformers, in each precision, and batched."""

from argparse import Namespace
from functools import partial
from pathlib import Path

from lib import cli, corpora, harness, timing
from paraserve.client import Client
from paraserve.tools.eval import scoring
from paraserve.tools.eval.corpus import read_test_set


def run(arguments: Namespace, targets: harness.Targets) -> None:
    examples = read_test_set(arguments.test_set)
    family = arguments.model.removesuffix("-en")
    said = [example.said for example in examples]
    listed = arguments.reference or arguments.test_set / f"{family}-reference.tsv"
    reference = dict(line.split("\t") for line in listed.read_text("utf-8").splitlines())

    def transcribe(server: harness.Server, callers: int) -> list[str]:
        with Client(server.address) as client:
            return timing.side_by_side(
                lambda each: client.recognize(each.audio).text, examples, callers
            )

    with harness.serve("--model", arguments.model, "--precision=fp32") as server:
        exact = transcribe(server, 16)
    same = sum(
        scoring.words(text) == scoring.words(reference[each.audio.name])
        for text, each in zip(exact, examples, strict=True)
    )
    targets.at_least(f"fp32 equal to the reference, of {len(said)}", same, len(said) - 2)

    with harness.serve("--model", arguments.model, "--batch-size=16", "--threads=2") as server:
        batches = partial(server.metric, "paraserve_batch_size_count", model=arguments.model)
        alone = transcribe(server, 2)
        before = batches()
        changed = sum(a != b for a, b in zip(alone, transcribe(server, 32), strict=True))
        targets.at_least("mean batch size", len(said) / (batches() - before), 4)
    targets.at_most("transcripts changed by batching", changed, 0)
    rates = corpora.rate_of(said, alone), corpora.rate_of(said, exact)
    name = f"word error, {rates[0]:.2f}% by default less {rates[1]:.2f}% in fp32"
    targets.at_most(name, rates[0] - rates[1], 0.7 if family == "wav2vec2" else 0.3)


ARGUMENTS = [
    cli.TEST_SET,
    cli.model("wav2vec2-en"),
    cli.Argument(
        "--reference", type=Path, help="transformers' transcripts; MODEL-reference.tsv in the set"
    ),
]
BENCHMARK = cli.Benchmark(__doc__, run, ARGUMENTS)

if __name__ == "__main__":
    cli.main(BENCHMARK, ["recordings", "short-speech", "calls", "hotwords"])
