"""Models with their real weights. Each runs if it can be downloaded, and is skipped if not."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import soxr

from paraserve.audio.files import read_samples
from paraserve.client import Config, Hotword
from paraserve.models.parakeet.model import ParakeetTdt
from paraserve.models.store.catalogue import CATALOGUE, DEFAULT_PUNCTUATION
from paraserve.models.store.folder import BUNDLED
from paraserve.models.store.hubs import HubRefusalError
from paraserve.models.store.lookup import find_model
from paraserve.models.wav2vec2.model import Wav2Vec2
from paraserve.text.words import join
from paraserve.tools.eval import scoring
from support import (
    CLIPS,
    RATE,
    TEXTS,
    chords,
    encoded,
    eventually,
    finals,
    held_model,
    serve,
    silence,
    words_of,
)

pytestmark = [pytest.mark.published, pytest.mark.timeout(1800)]

SENTENCES = {
    0: "the morning train was late again so we walked along the river and talked about the weather",
    1: "she opened the small wooden box and found three letters that nobody had ever read",
    4: "it takes about twenty minutes to reach the village if you follow the old road",
}
ALWAYS_RUN = {"wav2vec2-en", "parakeet"}
SAID = " ".join(SENTENCES.values())
SOUNDS = [read_samples(BUNDLED / f"english/{index}.flac") for index in SENTENCES]


def download(name):
    try:
        find_model(name)
    except HubRefusalError as error:
        pytest.skip(str(error).splitlines()[0])


def error_rate(heard):
    return scoring.word_errors(SAID, heard).rate


@pytest.mark.parametrize(
    "name", [n for n, each in CATALOGUE.items() if each.huggingface and n not in ALWAYS_RUN]
)
def test_a_published_model_is_rebuilt_and_does_its_job(options, name):
    if name not in os.environ.get("PUBLISHED_MODELS", "paraformer-zh").split():
        pytest.skip("a large download; name it in PUBLISHED_MODELS")
    download(name)
    if name == DEFAULT_PUNCTUATION:
        with serve(["demo", name], options) as server:
            text = server.client.recognize(CLIPS / "weather.flac", Config(punctuation=True)).text
            assert server.metric("paraserve_model_info", model=name, rebuilt="true") == 1
        assert scoring.words(text) == scoring.words(TEXTS["weather"])
        assert "，" in text
        return
    with serve([name], options) as server:
        assert server.client.models()[0].rebuilt
        assert (
            error_rate(join(server.client.recognize(encoded(each)).text for each in SOUNDS)) < 0.35
        )
        if "zh" in CATALOGUE[name].languages:
            texts = [
                server.client.recognize(CLIPS / f"{each}.flac").text
                for each in ("beijing", "tuhao") * 5
            ]
            assert all(texts)
            assert texts == texts[:2] * 5
            assert scoring.character_errors(TEXTS["beijing"], texts[0]).rate < 0.7


@pytest.fixture(scope="module")
def wav2vec2(options):
    download("wav2vec2-en")
    with serve(["wav2vec2-en"], replace(options, threads=1, batch_size=8)) as server:
        yield server


def assert_batching_changes_nothing(server, model_class, config):
    """Gives the texts of the whole sentences."""
    files = [encoded(sound[: len(sound) // share]) for share in (1, 2, 3) for sound in SOUNDS]

    def recognize(file):
        return server.client.recognize(file, config)

    def all_have_arrived():
        queued = server.metric("paraserve_queue_depth", model=name)
        return queued + sum(held.runs) == len(files)

    name = server.client.models()[0].name
    alone = [*map(recognize, files)]
    with ThreadPoolExecutor(len(files)) as pool, held_model(model_class) as held:
        together = pool.map(recognize, files)
        eventually(all_have_arrived)
        held.set()
        assert [*together] == alone
    assert np.mean(held.runs[:2]) > 2
    return [each.text for each in alone[: len(SOUNDS)]]


def test_wav2vec2_runs_in_int8_and_batching_changes_nothing(wav2vec2):
    assert wav2vec2.client.models()[0].precision == "int8"
    texts = assert_batching_changes_nothing(wav2vec2, Wav2Vec2, Config(word_times=True))
    assert error_rate(join(texts)) < 0.05


def test_wav2vec2_follows_a_telephone_call_with_hold_music(wav2vec2):
    parts = [SOUNDS[0], silence(1), SOUNDS[1][:-3000], chords(2), SOUNDS[2]]
    call = encoded(soxr.resample(np.concatenate(parts), RATE, 8000), 8000, subtype="ULAW")
    results = finals(wav2vec2.client, [call], raw=None)
    assert error_rate(join(each.segment.text for each in results)) < 0.1
    edges = np.cumsum([len(part) for part in parts]) / RATE
    assert any(0 < each.processed_seconds - edges[2] <= 1 for each in results)
    starts = {word.text: word.start_seconds for word in words_of(each.segment for each in results)}
    assert starts["SHE"] == pytest.approx(edges[1] + 0.25, abs=0.15)


def test_wav2vec2_hears_nothing_in_hold_music(wav2vec2):
    assert wav2vec2.client.recognize(encoded(chords(10))).text == ""
    assert not any(u.segment.text for u in finals(wav2vec2.client, [encoded(chords(10))], raw=None))


@pytest.fixture(scope="module")
def parakeet(options):
    download("parakeet")
    with serve(["parakeet"], replace(options, threads=1, batch_size=8)) as server:
        yield server


def test_parakeet_writes_sentences_in_int8_and_batching_changes_nothing(parakeet):
    assert parakeet.client.models()[0].precision == "int8"
    config = Config(word_times=True, punctuation=True)
    texts = assert_batching_changes_nothing(parakeet, ParakeetTdt, config)
    assert error_rate(join(texts).replace("20", "twenty")) < 0.05
    assert all(text[0].isupper() and text.endswith(".") for text in texts)


def test_parakeet_follows_a_telephone_call(parakeet):
    speech = np.concatenate([SOUNDS[0], silence(1), SOUNDS[1]])
    call = encoded(soxr.resample(speech, RATE, 8000), 8000, subtype="ULAW")
    *first, second = (each.segment for each in finals(parakeet.client, [call], raw=None))
    assert scoring.word_errors(SENTENCES[0], join(each.text for each in first)).errors <= 1
    assert scoring.word_errors(SENTENCES[1], second.text).errors <= 1
    assert second.words[0].start_seconds == pytest.approx(len(SOUNDS[0]) / RATE + 1.2, abs=0.2)


def test_parakeet_takes_a_hotword_and_keeps_the_other_words(parakeet):
    config = Config(hotwords=[Hotword("whether", 2), Hotword("Zanzibar")])
    plain, boosted = (
        parakeet.client.recognize(encoded(SOUNDS[0]), c).text for c in (Config(), config)
    )
    assert boosted == plain.replace("weather", "whether") != plain
