"""Parakeet on telephone prompts in four languages: one by one, and joined into calls.

Figures are compared with those of another checkout, such as the last release.
"""

import os
import statistics
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import soundfile

from lib import cli, corpora, harness, multilingual, timing
from lib.corpora import TELEPHONE_RATE
from paraserve.client import Client, Config, LiveOptions, RawFormat, Transcript
from paraserve.process import usable_cores
from paraserve.tools.eval import scoring
from paraserve.tools.eval.corpus import Example, read_test_set

LANGUAGES = "en", "es", "it", "ru"
SHORT_WORDS = 3
IDENTIFIED_SECONDS = 2
PROMPTS_PER_CALL = 20
PAUSE_SECONDS = 1.0
CALLERS = 32


@dataclass(frozen=True)
class Prompts:
    """One language's prompts, and what a server heard in each."""

    language: str
    examples: Sequence[Example]
    heard: Sequence[Transcript]

    def where(self, is_wanted: Callable[[Example], bool]) -> "Prompts":
        kept = [index for index, each in enumerate(self.examples) if is_wanted(each)]
        examples = [self.examples[index] for index in kept]
        return Prompts(self.language, examples, [self.heard[index] for index in kept])

    def every(self, step: int) -> "Prompts":
        return Prompts(self.language, self.examples[::step], self.heard[::step])

    def short(self) -> "Prompts":
        return self.where(lambda each: self._words(each) <= SHORT_WORDS)

    def sentences(self) -> "Prompts":
        return self.where(lambda each: self._words(each) > SHORT_WORDS)

    def errors(self) -> int:
        said = [each.said for each in self.examples]
        return count_errors(said, [each.text for each in self.heard], self.language)

    def words(self) -> int:
        return sum(map(self._words, self.examples))

    def foreign_percent(self) -> float:
        foreign = heard = 0
        for example, transcript in zip(self.examples, self.heard, strict=True):
            foreign += len(multilingual.foreign_words(example.said, transcript.text, self.language))
            heard += len(multilingual.words(transcript.text, self.language))
        return 100 * foreign / heard

    def _words(self, example: Example) -> int:
        return len(multilingual.words(example.said, self.language))


def count_errors(said: Sequence[str], heard: Sequence[str], language: str) -> int:
    return multilingual.errors(said, heard, language).errors


@contextmanager
def parakeet(checkout: Path | None = None, cache_dir: Path | None = None) -> Iterator[Client]:
    """A server from this checkout, or from another."""
    environment = {}
    if checkout:
        environment["PYTHONPATH"] = str(checkout.resolve() / "server")
        # In one cache, each version's graphs would replace the other's.
        environment["PARASERVE_CACHE_DIR"] = str(cache_dir)
    with ExitStack() as stack:
        with mock.patch.dict(os.environ, environment):
            server = stack.enter_context(harness.serve("--model=parakeet"))
        yield stack.enter_context(Client(server.address))


def recognize(
    client: Client, files: Sequence[bytes | Path], languages: Sequence[str], callers: int = 2
) -> list[Transcript]:
    config = Config(languages=languages)
    return timing.side_by_side(lambda file: client.recognize(file, config), files, callers)


def one_by_one(client: Client, examples: Sequence[Example], language: str, given: bool) -> Prompts:
    files = [each.audio for each in examples]
    return Prompts(language, examples, recognize(client, files, [language] if given else []))


def join_into_calls(examples: Sequence[Example]) -> Iterator[tuple[str, np.ndarray]]:
    """What is said in each call, and its samples. The order is shuffled, so that none counts up."""
    order = np.random.default_rng(0).permutation(len(examples))
    pause = np.zeros(round(PAUSE_SECONDS * TELEPHONE_RATE), np.int16)
    for first in range(0, len(order), PROMPTS_PER_CALL):
        chosen = [examples[index] for index in order[first : first + PROMPTS_PER_CALL]]
        parts = []
        for each in chosen:
            parts += [soundfile.read(each.audio, dtype="int16")[0], pause]
        yield " ".join(each.said for each in chosen), np.concatenate(parts)


def hear_call(client: Client, samples: np.ndarray, languages: Sequence[str], live: bool) -> str:
    config = Config(raw=RawFormat(sample_rate=TELEPHONE_RATE), languages=languages)
    if not live:
        return client.recognize(samples.tobytes(), config).text
    packets = np.array_split(samples, len(samples) // TELEPHONE_RATE)
    updates = client.stream(packets, config, LiveOptions(interim_results=False))
    return " ".join(each.segment.text for each in updates if each.is_final)


def errors_in_calls(
    client: Client, examples: Sequence[Example], language: str, given: bool, live: bool
) -> int:
    said, calls = zip(*join_into_calls(examples), strict=True)
    heard = [hear_call(client, each, [language] if given else [], live) for each in calls]
    return count_errors(said, heard, language)


def librispeech_errors(client: Client, examples: Sequence[Example]) -> int:
    heard = recognize(client, [each.audio for each in examples], [])
    return count_errors([each.said for each in examples], [each.text for each in heard], "en")


def compare_prompts(new: list[Prompts], old: list[Prompts], targets: harness.Targets) -> None:
    for ours, theirs in zip(new, old, strict=True):
        for name, part in (("short prompts", Prompts.short), ("sentences", Prompts.sentences)):
            label = f"{ours.language}: errors in the {part(ours).words()} words of {name}"
            targets.at_most(label, part(ours).errors(), part(theirs).errors())
    errors, before = (sum(each.short().errors() for each in side) for side in (new, old))
    targets.at_most(f"errors in all short prompts, from {before}", errors, 0.75 * before)


def check_identification(untold: list[Prompts], targets: harness.Targets) -> None:
    right = []
    for prompts in untold:
        long = [each for each in prompts.heard if each.audio_seconds >= IDENTIFIED_SECONDS]
        right += [each.language == prompts.language for each in long]
    label = f"right language, % of {len(right)} prompts of {IDENTIFIED_SECONDS} s or more"
    targets.at_least(label, 100 * statistics.fmean(right), 97)


def check_calls(client: Client, prompts: Prompts, given: bool, targets: harness.Targets) -> None:
    for name, live in (("files", False), ("live streams", True)):
        errors = errors_in_calls(client, prompts.examples, prompts.language, given, live)
        targets.at_most(f"{prompts.language}: errors in calls as {name}", errors, prompts.errors())


def check_callers(client: Client, alone: list[Prompts], targets: harness.Targets) -> None:
    """The languages are mixed, so that each request's neighbours are held to other words."""
    jobs = []
    for prompts in alone:
        config = Config(languages=[prompts.language])
        pairs = zip(prompts.examples, prompts.heard, strict=True)
        jobs += [(example.audio, config, heard) for example, heard in pairs]
    jobs.sort(key=lambda job: job[0].name)
    changed = sum(
        timing.side_by_side(lambda job: client.recognize(job[0], job[1]) != job[2], jobs, CALLERS)
    )
    targets.at_most(f"transcripts of {len(jobs)} changed among {CALLERS} callers", changed, 0)


def check_accuracy(
    new: Client, old: Client, arguments: Namespace, targets: harness.Targets
) -> None:
    halves = {
        language: corpora.half_of_prompts(arguments.asterisk, language, tuning=arguments.tuning)
        for language in LANGUAGES
    }
    for given in (True, False):
        print("Given the language:" if given else "With no language given:")
        ours, theirs = (
            [one_by_one(client, examples, language, given) for language, examples in halves.items()]
            for client in (new, old)
        )
        compare_prompts(ours, theirs, targets)
        some = [each.every(arguments.every) for each in ours]
        if given:
            for each, before in zip(ours, theirs, strict=True):
                label = f"{each.language}: foreign words, %, from {before.foreign_percent():.2f}"
                targets.at_most(label, each.foreign_percent(), 1)
            check_callers(new, some, targets)
        else:
            check_identification(ours, targets)
        for each in some:
            check_calls(new, each, given, targets)

    read = corpora.librispeech(arguments.test_set, tuning=arguments.tuning)
    words = sum(len(scoring.words(each.said)) for each in read)
    errors, before = (librispeech_errors(client, read) for client in (new, old))
    targets.at_most(f"errors in {words} words of LibriSpeech", errors, before)


def check_throughput(
    new: Client, old: Client, arguments: Namespace, targets: harness.Targets
) -> None:
    """The two servers take turns, so that both meet the same noise from the machine."""
    files = [each.audio.read_bytes() for each in read_test_set(arguments.test_set)]
    files.sort(key=len, reverse=True)

    def seconds(client: Client) -> float:
        return timing.seconds(recognize, client, files, [], 2 * usable_cores())

    for client in (new, old):
        seconds(client)  # Warms it up.
    ratios = [seconds(old) / seconds(new) for _ in range(arguments.rounds)]
    label = f"throughput against the baseline, median of {' '.join(f'{r:.3f}' for r in ratios)}"
    targets.at_least(label, statistics.median(ratios), 0.93)


def run(arguments: Namespace, targets: harness.Targets) -> None:
    with parakeet() as new, parakeet(arguments.baseline, arguments.baseline_cache_dir) as old:
        if "accuracy" in arguments.only:
            check_accuracy(new, old, arguments, targets)
        if "throughput" in arguments.only:
            check_throughput(new, old, arguments, targets)


ARGUMENTS = [
    cli.TEST_SET,
    cli.ASTERISK,
    cli.Argument("baseline", type=Path, help="the checkout to compare with"),
    cli.Argument("--baseline-cache-dir", type=Path, default=Path("build/baseline-cache")),
    cli.only(["accuracy", "throughput"]),
    cli.ROUNDS,
    cli.Argument("--every", type=int, default=1, help="thins out calls and callers"),
    cli.TUNING,
]
BENCHMARK = cli.Benchmark(__doc__, run, ARGUMENTS)
