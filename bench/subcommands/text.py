"""What each step towards readable text costs, and what a long list of hotwords adds."""

import random
import time
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from lib import cli, corpora, harness, timing
from paraserve.audio.files import read_samples
from paraserve.client import Config, Hotword
from paraserve.messages.arrays import SAMPLE_RATE
from paraserve.messages.jobs import Sentence
from paraserve.models.loading import load_model
from paraserve.models.rebuild.verify import decode
from paraserve.models.store.lookup import find_model
from paraserve.runtime.device import cpu
from paraserve.settings import EngineOptions
from paraserve.text import subtitles
from paraserve.text.hotwords import Booster
from paraserve.text.numbers import write_numbers
from paraserve.text.punctuation import add_punctuation
from paraserve.text.words import Speller, Spelling, is_unspaced, sentence
from paraserve.tools.eval.corpus import read_test_set
from paraserve.types import Segment, Word

PHRASES = 1000


def report(step: str, work: Callable[..., object], items: Sequence[object], seconds: float) -> None:
    started = time.process_time()
    for item in items:
        work(item)
    print(f"{step}: {1000 * (time.process_time() - started) / seconds:.3f} ms a second of audio")


def spell(text: str) -> list[Spelling]:
    units = "".join(f" {each} " if is_unspaced(each) else each for each in text).split()
    return Speller(units).words(range(len(units)), stop_at_end=False)


def timed(words: list[Spelling]) -> Segment:
    spread = [Word(word.text, index / 4, (index + 1) / 4, 1) for index, word in enumerate(words)]
    return Segment(sentence(words), 0, len(words) / 4, spread)


def run(arguments: Namespace, targets: harness.Targets) -> None:
    rng = random.Random(0)
    large, punctuation = (str(arguments.models / name) for name in ("large", "large-punctuation"))
    model, punctuator = (
        load_model(find_model(name), cpu(), EngineOptions()) for name in (large, punctuation)
    )
    characters = [token for token in model.description.vocabulary if is_unspaced(token[0])]

    def new_list() -> tuple[Hotword, ...]:
        return tuple(
            Hotword("".join(rng.choices(characters, k=rng.randint(2, 5)))) for _ in range(PHRASES)
        )

    for folder in arguments.audio:
        examples = read_test_set(folder)
        clips = [read_samples(each.audio) for each in examples]
        texts = [spell(each.said) for each in examples]
        seconds = sum(map(len, clips)) / SAMPLE_RATE
        print(f"{folder.name}: {seconds:.0f} s")
        report("Numbers", write_numbers, texts, seconds)
        report(
            "Placing marks", lambda words: add_punctuation(words, [2] * len(words)), texts, seconds
        )
        report("Subtitles", lambda segment: subtitles.srt([segment]), [*map(timed, texts)], seconds)
        sentences = [[Sentence([word.text for word in words])] for words in texts]
        report("One pass of the punctuation model", punctuator.model.run, sentences, seconds)

    booster = Booster(model.description.vocabulary, ctc_blank=None)
    heard = [decode(model.model, clip) for clip in clips[:10]]
    phrases = booster.prepare(new_list())[0]
    seconds = sum(map(len, clips[:10])) / SAMPLE_RATE
    report(
        "Hotword search",
        lambda each: booster.choose(each.ids, each.scores, phrases),
        heard,
        seconds,
    )

    with harness.serve_with_client(f"--model={large}", f"--model={punctuation}") as (_, client):
        recognize = partial(client.recognize, corpora.wav(np.concatenate(clips)[: 5 * SAMPLE_RATE]))
        same = Config(hotwords=new_list())
        lists = [new_list() for _ in range(21)]
        ways = {
            "plain": recognize,
            "the same hotwords": partial(recognize, same),
            "new hotwords": lambda: recognize(replace(same, hotwords=lists.pop())),
            "punctuation and numbers": partial(
                recognize, Config(punctuation=True, written_numbers=True)
            ),
        }
        for name, ratio in timing.race("5 s", ways, len(lists)).items():
            if "hotwords" in name:
                targets.at_most(f"{PHRASES} phrases, {name}, against none", ratio, 1.2)


BENCHMARK = cli.Benchmark(__doc__, run, [cli.AUDIO, cli.MODELS])
