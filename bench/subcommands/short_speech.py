"""Whether Parakeet loses short speech: excerpts of 1 to 4 s, and telephone prompts."""

import re
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from lib import cli, corpora, harness, timing
from lib.corpora import rate_of
from paraserve.audio.files import read_samples
from paraserve.client import Client, Config
from paraserve.messages.arrays import SAMPLE_RATE
from paraserve.tools.eval import scoring
from paraserve.tools.eval.corpus import Example

EXCERPTS = 240


def excerpts(client: Client, examples: Sequence[Example]) -> Iterator[tuple[bytes, bytes]]:
    """Each bare, and with silence around it. wav2vec2 has found a whole word in each."""
    rng, timed = np.random.default_rng(0), Config("wav2vec2-en", word_times=True)
    clips = [
        (read_samples(each.audio), client.recognize(each.audio, timed).segments[0].words)
        for each in examples
    ]
    while True:
        (samples, words), seconds = clips[rng.integers(len(clips))], rng.uniform(1, 4)
        start = rng.random() * (len(samples) / SAMPLE_RATE - seconds)
        if start > 0 and any(
            start <= w.start_seconds and w.end_seconds <= start + seconds for w in words
        ):
            excerpt = samples[round(start * SAMPLE_RATE) :][: round(seconds * SAMPLE_RATE)]
            silence = rng.integers(SAMPLE_RATE // 5, SAMPLE_RATE * 3 // 2, size=2)
            yield corpora.wav(excerpt), corpora.wav(np.pad(excerpt, silence))


def run(arguments: Namespace, targets: harness.Targets) -> None:
    with harness.serve_with_client("--model=parakeet", "--model=wav2vec2-en") as (server, client):

        def hear(files: Sequence[bytes | Path], *languages: str) -> list[str]:
            config = Config("parakeet", languages=languages)
            return timing.side_by_side(lambda file: client.recognize(file, config).text, files, 4)

        made = excerpts(client, corpora.librispeech(arguments.test_set, tuning=arguments.tuning))
        kinds = zip(*(next(made) for _ in range(EXCERPTS)), strict=True)
        for name, files in zip(("bare", "in silence"), kinds, strict=True):
            before = server.metric("paraserve_batch_size_sum", model="parakeet")
            empty = hear(files).count("")
            again = server.metric("paraserve_batch_size_sum", model="parakeet") - before - EXCERPTS
            targets.at_most(f"empty of {EXCERPTS} {name}, after {again:.0f} more runs", empty, 0)

        for language in ("en", "es"):
            prompts = corpora.prompts(arguments.asterisk, language)
            heard = hear([each.audio for each in prompts], language)
            print(f"{language}: {len(prompts)} prompts, {heard.count('')} empty")
            # Whether a number is written in digits is a matter of style.
            pairs = [
                (each.said, text)
                for each, text in zip(prompts, heard, strict=True)
                if not re.search(r"\d", each.said + text)
            ]
            sentences = [pair for pair in pairs if len(scoring.words(pair[0])) > 3]
            for name, some in (("with no digits", pairs), ("over three words", sentences)):
                print(f"  {len(some)} {name}: {rate_of(*zip(*some, strict=True)):.1f}% word error")


BENCHMARK = cli.Benchmark(__doc__, run, [cli.TEST_SET, cli.ASTERISK, cli.TUNING])
