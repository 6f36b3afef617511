"""What hotwords gain on real speech, with the rare words of a test set and as many distractors."""

import random
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence

import wordfreq
from rapidfuzz.distance import Levenshtein

from lib import cli, harness, timing
from paraserve.client import Config, Hotword
from paraserve.tools.eval import scoring
from paraserve.tools.eval.corpus import read_test_set

COMMON_WORDS = 5000
KNOWN_WORDS = 50_000


def word_lists(said: Sequence[str], seed: int = 0) -> tuple[set[str], list[str]]:
    """The rare words that are spoken, and as many that are not."""
    ranked, spoken = wordfreq.top_n_list("en", KNOWN_WORDS), set(scoring.words(" ".join(said)))
    rare = spoken - set(ranked[:COMMON_WORDS])
    others = [w for w in ranked[COMMON_WORDS:] if w.isascii() and w.isalpha() and w not in spoken]
    return rare, random.Random(seed).sample(others, len(rare))


def errors(said: Sequence[str], heard: Sequence[str], rare: set[str]) -> Counter[bool]:
    """By whether the word is rare: the one that was said, or for an insertion the one heard."""
    counts: Counter[bool] = Counter()
    for truth, guess in zip(said, heard, strict=True):
        words = scoring.words(truth), scoring.words(guess)
        for kind, at, other_at in Levenshtein.editops(*words):
            counts[(words[1][other_at] if kind == "insert" else words[0][at]) in rare] += 1
    return counts


def run(arguments: Namespace, targets: harness.Targets) -> None:
    examples = read_test_set(arguments.test_set)
    said = [example.said for example in examples]
    rare, distractors = word_lists(said, arguments.seed)
    words = Counter(word in rare for word in scoring.words(" ".join(said)))

    with harness.serve_with_client("--model", arguments.model) as (_, client):

        def hear(config: Config) -> Counter[bool]:
            heard = timing.side_by_side(
                lambda each: client.recognize(each.audio, config).text, examples, 4
            )
            return errors(said, heard, rare)

        before = hear(Config())
        after = hear(Config(hotwords=[Hotword(word) for word in [*rare, *distractors]]))

    print(f"{words[True]} rare words: {before[True]} errors, then {after[True]}")
    print(f"{words[False]} other words: {before[False]} errors, then {after[False]}")
    targets.at_least("fall in errors on rare words, %", 100 * (1 - after[True] / before[True]), 40)
    targets.at_most(
        "rise on other words, points", 100 * (after[False] - before[False]) / words[False], 0.2
    )


ARGUMENTS = [
    cli.TEST_SET,
    cli.model("wav2vec2-en"),
    cli.Argument("--seed", type=int, default=0, help="picks the distractors"),
]
BENCHMARK = cli.Benchmark(__doc__, run, ARGUMENTS)
