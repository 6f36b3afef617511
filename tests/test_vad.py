"""Silero, from its makers' package, and the other choices of `--vad`."""

import asyncio
import itertools
import shutil
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import numpy as np
import onnxruntime
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from paraserve.audio.level import LevelDetector
from paraserve.errors import SetupError
from paraserve.messages.jobs import Sound, Tokens
from paraserve.models.paraformer.offline import OfflineParaformer
from paraserve.models.store.lookup import find_silero
from paraserve.recognition.vad import SileroStream
from paraserve.runtime import padding
from paraserve.settings import Hub
from support import RATE, TEXTS, all_speech, chords, clip, encoded, finals, pcm, serve, silence


@pytest.fixture(scope="module")
def package():
    return find_silero("silero", Hub.HUGGINGFACE).path


def sound(start, frames, state=None):
    samples = all_speech()[start : start + 64 + 512 * frames]
    return Sound(samples, np.full(frames, 2, np.float32), state)


@pytest.mark.parametrize(
    "device", ["cpu", "old-cuda-graphs", pytest.param("cuda", marks=pytest.mark.cuda)]
)
def test_our_graph_equals_its_makers(load, package, device):
    item, zeros = sound(0, 300), np.zeros((1, 1, 128), np.float32)
    theirs = onnxruntime.InferenceSession(
        package / "silero_vad_16k_sequence.onnx", providers=["CPUExecutionProvider"]
    )
    frames = np.lib.stride_tricks.sliding_window_view(item.samples, 576)[::512] * 2
    expected, *_ = theirs.run(None, {"input": frames, "h": zeros, "c": zeros})
    assert expected.min() < 0.1 < 0.9 < expected.max()
    (ours,) = load(package, "fp32", device).model.run([item])
    np.testing.assert_allclose(ours.by_frame, expected, atol=1e-3)


@settings(max_examples=25, suppress_health_check=list(HealthCheck))
@given(lengths=st.lists(st.integers(1, 90), min_size=2, max_size=9), cut=st.integers(1, 59))
def test_neither_a_batch_nor_a_cut_changes_a_bit(load, package, lengths, cut):
    run = load(package).model.run
    (whole,), others = run([sound(0, 60)]), [sound(999 * n, n) for n in lengths]
    with mock.patch.object(padding, "FILL", np.nan):
        first = run([sound(0, cut), *others])[0]
        rest = run([*others, sound(512 * cut, 60 - cut, first.state)])[-1]
    np.testing.assert_array_equal(np.append(first.by_frame, rest.by_frame), whole.by_frame)


def test_flags_do_not_depend_on_how_the_audio_is_divided(load, package):
    async def submit(work):
        return load(package).model.run([work])[0]

    async def flags(parts):
        stream = SileroStream(SimpleNamespace(submit=submit))
        return np.concatenate([await stream.push(part) for part in parts])

    samples = np.concatenate([clip("hello"), clip("tuhao") / 100, chords(2)])
    cuts = np.sort(np.random.default_rng(0).integers(len(samples), size=200))
    whole = asyncio.run(flags([samples]))
    assert 0.3 < whole.mean() < 0.9
    np.testing.assert_array_equal(asyncio.run(flags(np.split(samples, cuts))), whole)


@pytest.mark.parametrize("volume", [1, 0.01])
def test_music_gives_no_words_and_speech_after_it_does(client, volume):
    music = np.append(silence(0.5), chords(35)) * volume
    assert client.recognize(encoded(music)).text == ""
    (final,) = finals(client, [pcm(music)])
    assert (final.segment.text, [each.kind for each in final.warnings]) == ("", ["not-speech"])
    samples = np.concatenate([music, silence(0.4), clip("tuhao") * volume])
    assert client.recognize(encoded(samples)).text == TEXTS["tuhao"]
    assert [each.segment.text for each in finals(client, [pcm(samples)])] == [TEXTS["tuhao"]]


def test_a_knock_does_not_hide_quiet_speech(client):
    knock = np.random.default_rng(0).uniform(-1, 1, 800) * np.linspace(1, 0, 800)
    samples = np.concatenate([silence(0.5), knock, silence(0.6), clip("tuhao") / 100])
    assert finals(client, [pcm(samples)])[-1].segment.text.endswith(TEXTS["tuhao"])


def test_unsure_words_stand_and_speech_with_none_is_reported(client):
    real_run, file = OfflineParaformer.run, encoded(np.append(silence(40), clip("tuhao")))

    def unsure(*arguments):
        return [replace(each, scores=each.scores - 5) for each in real_run(*arguments)]

    with mock.patch.object(OfflineParaformer, "run", unsure):
        assert client.recognize(file).text == TEXTS["tuhao"]
    with mock.patch.object(OfflineParaformer, "run", return_value=[Tokens.join([])]):
        (warning,) = client.recognize(file).warnings
        ((live,),) = (each.warnings for each in finals(client, [file], raw=None))
    for each in (warning, live):
        assert each.kind == "no-words"
        span = each.start_seconds, each.end_seconds - len(clip("tuhao")) / RATE
        assert span == pytest.approx((40.2, 39.9), abs=0.3)


@pytest.mark.parametrize("choice", ["folder", "level", "off"])
def test_the_choice_shows_and_takes_effect(options, package, tmp_path, choice):
    shutil.copy(package / "silero_vad_16k.safetensors", tmp_path)
    vad, name = (str(tmp_path), "silero") if choice == "folder" else (choice, choice)
    speech = np.concatenate([clip("beijing"), silence(1), clip("tuhao")])
    with serve(["demo"], replace(options, vad=vad)) as server:
        assert [each.vad for each in server.client.models()] == [name]
        assert server.metric("paraserve_vad_info", detector=name) == 1
        assert server.client.recognize(encoded(speech)).text == TEXTS["beijing"] + TEXTS["tuhao"]
        assert len(finals(server.client, [pcm(speech)])) == (1 if choice == "off" else 2)
        runs = []
        for samples in (np.append(silence(0.5), chords(5)), silence(5)):
            runs.append(server.metric("paraserve_batch_size_sum", model="demo"))
            server.client.recognize(encoded(samples))
        runs.append(server.metric("paraserve_batch_size_sum", model="demo"))
    reached = [after - before for before, after in itertools.pairwise(runs)]
    assert reached == {"silero": [0, 0], "level": [1, 0], "off": [1, 1]}[name]


def test_without_silero_the_server_says_once_how_to_get_it(options, caplog, tmp_path):
    with mock.patch("importlib.util.find_spec", return_value=None):
        with pytest.raises(SetupError, match="pip install --no-deps silero-vad"):
            find_silero("silero", Hub.HUGGINGFACE)
        with serve(["demo"], options) as server:
            assert server.client.models()[0].vad == "level"
            assert server.client.recognize(encoded(clip("tuhao"))).text == TEXTS["tuhao"]
    assert caplog.text.count("pip install --no-deps silero-vad") == 1
    with pytest.raises(SetupError, match=r"holds no silero_vad_16k\.safetensors"):
        find_silero("demo", Hub.HUGGINGFACE)


def test_a_silero_package_too_old_to_have_the_weights_counts_as_missing(
    tmp_path, monkeypatch, caplog
):
    (tmp_path / "silero_vad/data").mkdir(parents=True)
    for name in ("__init__.py", "data/silero_vad.onnx"):
        (tmp_path / "silero_vad" / name).touch()
    monkeypatch.syspath_prepend(tmp_path)
    assert find_silero("auto", Hub.HUGGINGFACE) is None
    assert "6.2.1 or later" in caplog.text
    with pytest.raises(SetupError, match=r"6\.2\.1 or later.*pip install"):
        find_silero("silero", Hub.HUGGINGFACE)


def test_frames_that_the_level_detector_skipped_leave_it_as_if_it_had_judged_them():
    speech, judging, skipping = all_speech()[: 320 * 900], LevelDetector(), LevelDetector()
    for index, part in enumerate(
        np.split(speech, 320 * np.array([5, 9, 40, 50, 90, 300, 420, 500]))
    ):
        expected = judging.push(part)
        if index % 4:
            skipping.skip(part)
        else:
            np.testing.assert_array_equal(skipping.push(part), expected)
    assert 0 < expected[0].mean() < 1
