"""The Riva API, with NVIDIA's own client."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

from paraserve.settings import Security
from support import CLIPS, TEXTS, clip, encoded, pcm, serve, with_pauses

HERE = Path(__file__).parent
PYTHON = HERE.parent / ".venv-riva/bin/python"


def riva(server, *requests):
    if not PYTHON.exists():
        pytest.skip("needs nvidia-riva-client; run `make test`")
    asked = json.dumps([{"address": server.address, **each} for each in requests], default=str)
    done = subprocess.run(
        [PYTHON, HERE / "riva_client.py"],
        input=asked,
        text=True,
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(done.stdout)


def results(responses):
    return [result for response in responses for result in response.get("results", [])]


def text(responses, final_only=False):
    chosen = (each for each in results(responses) if each.get("is_final") or not final_only)
    return "".join(each["alternatives"][0].get("transcript", "") for each in chosen)


def test_files_as_its_scripts_send_them(server, tmp_path):
    (wav := tmp_path / "a.wav").write_bytes(encoded(with_pauses(["hello", "dollars"])))
    scripts = {"language_code": "en-US", "max_alternatives": 1, "verbatim_transcripts": True}
    listed, whole, streamed, written = riva(
        server,
        {"kind": "list"},
        {"kind": "file", "file": CLIPS / "tuhao.flac", "config": {"language_code": "zh-CN"}},
        {"kind": "stream", "file": wav, "config": scripts, "packets_before_an_answer": 20},
        {"kind": "file", "file": CLIPS / "dollars.flac"},
    )
    offered = [(each["model_name"], each["parameters"]) for each in listed[0]["model_config"]]
    assert ("demo", {"type": "offline", "language_code": "zh-CN,en-US"}) in offered
    assert text(whole) == TEXTS["tuhao"]
    assert text(streamed, final_only=True) == f"{TEXTS['hello']} {TEXTS['dollars']} "
    assert not results(streamed)[0].get("is_final")
    spoken = [results(each)[-1]["alternatives"][0]["language_code"] for each in (whole, written)]
    assert spoken == [["zh-CN"], ["en-US"]]
    assert "$15000" in text(written)


def test_streams_as_pipecat_and_livekit_send_them(server, tmp_path, caplog):
    (raw := tmp_path / "a.pcm").write_bytes(pcm(with_pauses(["hello"])))
    config = {
        "encoding": "LINEAR_PCM",
        "sample_rate_hertz": 16_000,
        "audio_channel_count": 1,
        "language_code": "en-US",
        "model": "parakeet-1.1b-en-US-asr-streaming-silero-vad-sortformer",
        "enable_automatic_punctuation": True,
        "enable_word_time_offsets": True,
        "endpointing_config": {"stop_history": 2000},
    }
    caplog.set_level("INFO", "paraserve")
    (streamed,) = riva(server, {"kind": "stream", "file": raw, "config": config, "key": "unused"})
    final = results(streamed)[-1]
    assert text(streamed, final_only=True) == "Hello, world. Speech recognition is fast. "
    assert final["audio_processed"] == pytest.approx(len(clip("hello")) / 16_000 + 1)
    words = final["alternatives"][0]["words"]
    assert 100 < words[0]["start_time"] < words[-1]["end_time"] < len(clip("hello")) / 16
    logged = [each.fields for each in caplog.records if "asked_for" in getattr(each, "fields", {})]
    assert [(each["asked_for"], each["model"]) for each in logged] == [(config["model"], "demo")]


def test_channels_boosts_and_what_cannot_be_honoured(server, tmp_path):
    (stereo := tmp_path / "a.flac").write_bytes(
        encoded(np.outer(clip("tuhao"), [0, 1]), format="FLAC")
    )
    separate = {"encoding": "FLAC", "enable_separate_recognition_per_channel": True}
    boost = {"speech_contexts": [{"phrases": ["黎明"], "boost": 20}]}
    wrong = [{"profanity_filter": True}, {"language_code": "fr-FR"}, {"model": "sense-voice"}]
    channels, boosted, *refused = riva(
        server,
        {"kind": "stream", "file": stereo, "config": separate},
        {"kind": "file", "file": HERE / "audio/name.flac", "config": boost},
        *({"kind": "file", "file": stereo, "config": config} for config in wrong),
    )
    assert (text(channels, True), results(channels)[-1]["channel_tag"]) == (TEXTS["tuhao"], 2)
    assert text(boosted) == "你好黎明"
    assert [each.partition(":")[0] for each in refused] == [
        "FAILED_PRECONDITION",
        "NOT_FOUND",
        "NOT_FOUND",
    ]


def test_keys_apply(options):
    with serve(["demo"], options, security=Security(api_keys=["k"])) as server:
        file = {"file": CLIPS / "tuhao.flac"}
        *refused, allowed = riva(
            server,
            {"kind": "list"},
            {"kind": "file", **file},
            {"kind": "stream", **file},
            {"kind": "file", "key": "k", **file},
        )
    assert [each.partition(":")[0] for each in refused] == ["UNAUTHENTICATED"] * 3
    assert text(allowed) == TEXTS["tuhao"]


def test_pipecats_defaults_work_with_no_punctuation_model(options):
    config = {
        "enable_automatic_punctuation": True,
        "speech_contexts": [{"phrases": ["黎明"], "boost": 4}],
    }
    with serve(["demo"], options) as server:
        (streamed,) = riva(
            server, {"kind": "stream", "file": HERE / "audio/name.flac", "config": config}
        )
    assert text(streamed, final_only=True) == "你好黎明"
