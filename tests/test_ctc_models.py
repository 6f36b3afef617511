"""SenseVoice and wav2vec2 with generated weights, and the choice among several models."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import openai
import pytest
import safetensors.numpy
import sherpa_onnx

from paraserve.client import Config, ParaserveError
from paraserve.errors import SetupError
from paraserve.messages.ctc import collapse
from paraserve.messages.jobs import Tokens
from paraserve.models.rebuild.verify import decode
from paraserve.settings import Precision
from support import CLIPS, EXPORTS, RATE, TEXTS, clip, finals, model_path, pcm, serve, words_of

KANA, HANGUL = re.compile("[\u3040-\u30ff]"), re.compile("[\uac00-\ud7af]")
FILES = [CLIPS / f"{name}.flac" for name in TEXTS]


@pytest.fixture(scope="module")
def client(options):
    names = ["demo-streaming", "demo", "wav2vec2", "sense-voice", "sense-voice-funasr"]
    with serve([*map(model_path, names)], replace(options, precision=Precision.FP32)) as server:
        yield server.client


def test_repeats_merge_unless_a_blank_parts_them():
    ids = np.array([0, 5, 5, 0, 5, 7, 7, 7, 0])[:, None]
    scores = np.float32([0, -3, -1, 0, -2, -4, -0.5, -4, 0])[:, None]
    tokens = collapse(Tokens(ids, scores, np.empty(0)), blank=0, frame_seconds=2)
    assert (tokens.ids[:, 0].tolist(), tokens.scores[:, 0].tolist()) == ([5, 5, 7], [-1, -2, -0.5])
    assert tokens.token_times.tolist() == [2, 4, 6, 8, 9, 10, 10, 13, 16]


@pytest.mark.parametrize(("language", "written"), [("", False), ("", True), ("ja,ko", False)])
def test_sense_voice_equals_sherpa_onnx(client, language, written):
    folder = EXPORTS / "sense-voice"
    peer = sherpa_onnx.OfflineRecognizer.from_sense_voice(
        str(folder / "model.onnx"), str(folder / "tokens.txt"), use_itn=written
    )
    config = Config("sense-voice", languages=language.split(","), written_numbers=written)
    for name in TEXTS:
        stream = peer.create_stream()
        stream.accept_waveform(RATE, clip(name))
        peer.decode_stream(stream)
        transcript, theirs = client.recognize(CLIPS / f"{name}.flac", config), stream.result
        assert transcript.text == " ".join(theirs.text.split())
        ours = transcript.segments[-1]
        tags = [tag.strip("<|>").lower() for tag in (theirs.lang, theirs.emotion, theirs.event)]
        assert [ours.language, ours.emotion, ours.event] == tags == ["ja", "happy", "speech"]


@pytest.mark.parametrize("model", ["sense-voice", "sense-voice-funasr"])
def test_sense_voice_keeps_to_the_allowed_languages(client, model):
    def hear(*languages):
        segments = [
            client.recognize(file, Config(model, languages=languages)).segments[0] for file in FILES
        ]
        return {segment.language for segment in segments}, [segment.text for segment in segments]

    detected, texts = hear()
    assert detected == {"ja"}
    assert KANA.search("".join(texts))
    assert "<|" not in "".join(texts)
    assert hear("yue")[0] == {"yue"}
    assert hear("en")[0] == {""}  # The toy's tag repeats the prompt, but its text is not English.
    detected, texts = hear("zh-CN", "en")
    assert detected == {"ja"}
    assert not KANA.search("".join(texts))
    assert not HANGUL.search("".join(texts))
    assert all(
        text in pair for text, *pair in zip(texts, hear("zh")[1], hear("en")[1], strict=True)
    )


def test_sense_voice_is_prompted_for_written_numbers_and_times_its_words(client):
    config = Config("sense-voice", word_times=True)
    spoken, written = (
        client.recognize(CLIPS / "weather.flac", replace(config, written_numbers=each))
        for each in (False, True)
    )
    assert spoken.segments != written.segments
    starts = [word.start_seconds for word in words_of(written.segments)]
    assert len(starts) > 10
    assert starts == sorted(starts)
    assert starts[-1] < written.audio_seconds


def test_live_finals_carry_sense_voices_labels(client):
    first, *_ = finals(client, [pcm(clip("beijing"))], "sense-voice")
    assert (first.segment.language, first.segment.emotion) == ("ja", "happy")


@pytest.mark.parametrize(
    "device", ["cpu", "cuda-graphs", pytest.param("cuda", marks=pytest.mark.cuda)]
)
def test_wav2vec2_equals_transformers(load, device):
    expected = np.load(EXPORTS / "wav2vec2/hello-scores.npy")
    rows = decode(load("wav2vec2", "fp32", device).model, clip("hello"), every_frame=True)
    np.testing.assert_allclose(rows.scores, -np.sort(-expected)[:, :4], atol=2e-3)
    np.testing.assert_allclose(rows.scores, np.take_along_axis(expected, rows.ids, 1), atol=2e-3)


def test_a_fine_tuned_wav2vec2_in_another_language_with_its_blank_last(load, options, tmp_path):
    """The same model, with its outputs moved round by one, as the usual recipe lays them out."""
    folder = shutil.copytree(EXPORTS / "wav2vec2", tmp_path / "greek")
    weights = safetensors.numpy.load_file(folder / "model.safetensors")
    for name in ("lm_head.weight", "lm_head.bias"):
        weights[name] = np.roll(weights[name], -1, axis=0)
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    size = len(weights["lm_head.bias"])
    config = json.loads((folder / "config.json").read_text()) | {"pad_token_id": size - 1}
    files = {
        "config.json": config,
        "vocab.json": {chr(0x3B1 + index): index for index in range(size - 2)},
        "added_tokens.json": {"[PAD]": size - 1, "[UNK]": size - 2},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    moved, plain = (decode(load(each).model, clip("hello")) for each in (folder, "wav2vec2"))
    np.testing.assert_array_equal(moved.ids[:, 0], plain.ids[:, 0] - 1)

    with serve(["demo", str(folder)], options) as server:
        assert [each.languages for each in server.client.models()] == [["zh", "en"], []]
        greek = server.client.recognize(FILES[0], Config(languages=["el"]))
        assert (greek.model, bool(greek.text), "[" in greek.text) == ("greek", True, False)
        assert server.client.recognize(FILES[0], Config(languages=["en"])).model == "demo"
        with openai.OpenAI(base_url=f"http://{server.http}/v1", api_key="none") as client:
            result = client.audio.transcriptions.create(
                model="greek", file=FILES[0], response_format="verbose_json"
            )
    assert result.language == "unknown"


def test_another_architecture_is_refused_by_name(load, tmp_path):
    folder = shutil.copytree(EXPORTS / "wav2vec2", tmp_path / "large")
    config = json.loads((folder / "config.json").read_text()) | {"do_stable_layer_norm": True}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(SetupError, match="do_stable_layer_norm"):
        load(folder)


@pytest.mark.parametrize(
    ("languages", "model"),
    [
        ((), "demo"),
        (["zh-CN"], "demo"),
        (["EN_us"], "wav2vec2"),
        (["en", "zh"], "demo"),
        (["ko"], "sense-voice"),
    ],
)
def test_a_language_chooses_a_model(client, languages, model):
    assert client.recognize(FILES[0], Config(languages=languages)).model == model


@pytest.mark.parametrize(
    ("config", "status", "message"),
    [
        (Config(languages=["fr"]), "NOT_FOUND", r"No model knows “fr”.* wav2vec2 \(en\)"),
        (Config("wav2vec2", languages=["zh"]), "INVALID_ARGUMENT", "does not know “zh”"),
        (Config("demo", punctuation=True), "FAILED_PRECONDITION", "--model punct-zh-en"),
    ],
)
def test_what_cannot_be_honoured_is_refused(client, config, status, message):
    with pytest.raises(ParaserveError, match=message) as failure:
        client.recognize(FILES[0], config)
    assert failure.value.status == status
