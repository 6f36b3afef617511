"""Parakeet, with generated weights. models/parakeet_reference.py recorded transformers' output."""

import json
import re
import shutil
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import safetensors.numpy

from paraserve.client import Config, Hotword, RawFormat
from paraserve.errors import SetupError
from paraserve.messages.jobs import Tokens, Utterance
from paraserve.models.parakeet import subsampling
from paraserve.models.rebuild import verify
from paraserve.recognition.model_client import ModelClient
from paraserve.runtime import residual
from paraserve.settings import Precision
from paraserve.text.hotwords import Booster
from paraserve.text.lexicon import Lexicon
from paraserve.text.words import Speller, sentence
from support import (
    CLIPS,
    EXPORTS,
    clip,
    encoded,
    model_path,
    paraserve,
    pcm,
    serve,
    with_pauses,
    words_of,
)

DEVICES = ["cpu", "cuda-graphs", "old-cuda-graphs", pytest.param("cuda", marks=pytest.mark.cuda)]


@pytest.fixture(scope="module")
def server(options):
    with serve([model_path("parakeet-tdt")], replace(options, precision=Precision.FP32)) as running:
        yield running


def edited(tmp_path, **settings):
    folder = shutil.copytree(EXPORTS / "parakeet-tdt", tmp_path / "edited")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | settings))
    return folder


@pytest.mark.parametrize("device", DEVICES)
def test_the_transducer_equals_transformers(load, device):
    model = load("parakeet-tdt", "fp32", device).model
    recorded = json.loads((EXPORTS / "parakeet-tdt/tokens-heard.json").read_text())
    assert len({token for each in recorded.values() for token in each["ids"]}) > 30
    results = model.run([Utterance(clip(name)) for name in recorded])
    for ours, theirs in zip(results, recorded.values(), strict=True):
        assert ours.ids[:, 0].tolist() == theirs["ids"]
        np.testing.assert_allclose(ours.token_times[::3], np.array(theirs["rows"]) * 0.08)


@pytest.mark.parametrize("device", DEVICES)
def test_the_ctc_head_equals_transformers(load, device):
    rows = verify.decode(
        load("parakeet-ctc", "fp32", device).model, clip("hello"), every_frame=True
    )
    expected = np.load(EXPORTS / "parakeet-ctc/hello-scores.npy")[: len(rows.ids)]
    np.testing.assert_allclose(rows.scores, -np.sort(-expected)[:, :4], atol=2e-3)
    np.testing.assert_allclose(rows.scores, np.take_along_axis(expected, rows.ids, 1), atol=2e-3)


def test_what_is_not_built_is_refused_by_name(load, tmp_path):
    with pytest.raises(SetupError, match="durations"):
        load(edited(tmp_path, durations=[0, 2, 4, 6, 8]))


@pytest.mark.parametrize("naive", [None, subsampling, residual])
def test_fp16_survives_activations_beyond_its_range(load, tmp_path, half_device, naive):
    folder = edited(tmp_path, cache_entry=str(naive))
    weights = safetensors.numpy.load_file(folder / "model.safetensors")
    for name in weights:
        if re.search(r"subsampling\.layers\.[03]\.|layers\.1\.feed_forward2\.linear", name):
            weights[name] *= 300
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    with mock.patch.object(naive or mock.Mock(), "headroom", return_value=1):
        precision = load(folder, "fp16", half_device).description.precision
    assert precision == ("fp32" if naive else "fp16")


def test_a_language_steers_the_decoding_of_its_own_utterance_alone(load):
    loaded, samples = load("parakeet-tdt", "int8"), clip("weather")
    batch = [Utterance(samples, languages=each) for each in ((), ("es",), ("uk",), ("el", "uk"))]
    free, *held = together = loaded.model.run(batch)
    for item, result in zip(batch, together, strict=True):
        np.testing.assert_array_equal(loaded.model.run([item])[0].scores, result.scores)

    def cost(tokens, languages):
        words = Speller(loaded.description.vocabulary).words(tokens.ids[:, 0], stop_at_end=False)
        return Lexicon(languages).cost(sentence(words))

    for item, result in zip(batch[1:], held, strict=True):
        assert cost(result, item.languages) < cost(free, item.languages)


def runner_up_words(loaded, samples):
    """Words that the model did not say, each one candidate away from a word that it did."""
    tokens, speller = verify.decode(loaded.model, samples), Speller(loaded.description.vocabulary)

    def spell(ids):
        return [word.text for word in speller.words(ids.tolist(), stop_at_end=False)]

    for index in np.argsort(tokens.scores[:, 0] - tokens.scores[:, 1]):
        ids = tokens.ids[:, 0].copy()
        ids[index] = tokens.ids[index, 1]
        new = set(spell(ids)) - set(spell(tokens.ids[:, 0]))
        yield from (word for word in sorted(new) if word.isalpha() and len(word) > 1)


def test_hotwords_steer_the_decoding_of_their_own_utterance_alone(load):
    loaded, samples = load("parakeet-tdt", "int8"), clip("weather")
    booster, speller = (
        Booster(loaded.description.vocabulary, None),
        Speller(loaded.description.vocabulary),
    )
    words = [*runner_up_words(loaded, samples)][:5]
    batch = [Utterance(samples, phrases=booster.prepare((Hotword(w, 3),))[0]) for w in words]
    batch += [
        Utterance(samples),
        Utterance(samples, phrases=booster.prepare((Hotword("q" * 20),))[0]),
    ]
    *boosted, plain, unrelated = together = loaded.model.run(batch)
    found = [
        word in [w.text.strip(".,") for w in speller.words(each.ids[:, 0], stop_at_end=False)]
        for word, each in zip(words, boosted, strict=True)
    ]
    assert sum(found) >= 4
    np.testing.assert_array_equal(unrelated.ids, plain.ids)
    for item, result in zip(batch, together, strict=True):
        np.testing.assert_array_equal(loaded.model.run([item])[0].scores, result.scores)


def test_hotwords_reach_the_transducer_from_a_request(server, load):
    word = next(runner_up_words(load("parakeet-tdt"), clip("weather")))
    plain, boosted = (
        re.findall(r"\w+", server.client.recognize(CLIPS / "weather.flac", config).text)
        for config in (Config(), Config(hotwords=[Hotword(word, 3)]))
    )
    assert word in set(boosted) - set(plain)


def test_it_streams_and_times_its_words(server):
    config = Config(raw=RawFormat(), word_times=True, punctuation=True, written_numbers=True)
    updates = server.client.stream([pcm(clip("weather"))], config)
    words = words_of(each.segment for each in updates if each.is_final)
    times = [time for word in words for time in (word.start_seconds, word.end_seconds)]
    assert len(words) > 5
    assert times == sorted(times)
    assert all(0 < word.confidence <= 1 for word in words)


def saying(*texts):
    """Keeps only the model's first words, and gives them these texts."""
    real_spell = ModelClient.spell

    def spell(model, tokens):
        pairs = zip(real_spell(model, tokens), texts, strict=False)
        return [replace(word, text=text) for word, text in pairs]

    return mock.patch.object(ModelClient, "spell", spell)


def test_english_numbers_are_written_over_the_time_of_their_words(server):
    config = Config(languages=["en"], word_times=True)
    with saying("Three", "hundred", "forty-two."):
        plain, written = (
            server.client.recognize(CLIPS / "hello.flac", replace(config, written_numbers=each))
            for each in (False, True)
        )
    assert (plain.text, written.text) == ("Three hundred forty-two.", "342.")
    assert "option" not in [each.kind for each in written.warnings]
    spoken, (number,) = words_of(plain.segments), words_of(written.segments)
    assert number.start_seconds == spoken[0].start_seconds
    assert number.end_seconds == spoken[-1].end_seconds


def test_numbers_in_another_language_stay_and_the_caller_is_told_once(server):
    config = Config(languages=["fr"], written_numbers=True)
    file = encoded(with_pauses(["hello"] * 12))
    with saying("Six", "euros."):
        transcript = server.client.recognize(file, config)
        updates = [each for each in server.client.stream([file], config) if each.is_final]
        unasked = server.client.recognize(file, replace(config, written_numbers=False))
    assert transcript.text.count("Six euros.") > 1
    assert [each.segment.text for each in updates[:2]] == ["Six euros."] * 2
    for warnings in (transcript.warnings, [each for u in updates for each in u.warnings]):
        (message,) = (each.message for each in warnings if each.kind == "option")
        assert "written_numbers does nothing for fr" in message
    assert "option" not in [each.kind for each in unasked.warnings]


def test_the_command_loads_no_punctuation_model_for_it():
    model = f"--model={model_path('parakeet-tdt')}"
    status, lines, errors = paraserve(
        "transcribe",
        CLIPS / "hello.flac",
        model,
        "--punctuation",
        "--precision=fp32",
        HF_HUB_OFFLINE="1",
    )
    assert (status, len(lines), "punct" in errors) == (0, 1, False)


def test_on_cuda_only_a_near_tie_excuses_what_follows_it():
    def tokens(ids, runner_up):
        scores = np.tile(np.float32([0, runner_up, -9, -9]), (len(ids), 1))
        return Tokens(np.array(ids)[:, None] + np.arange(4), scores, np.empty(0))

    for runner_up, kept in ((-0.5, 1), (-5, 3)):
        pair = verify.until_they_part(tokens([1, 2, 3], runner_up), tokens([1, 7, 8], -5))
        assert [len(each.ids) for each in pair] == [kept, kept]
