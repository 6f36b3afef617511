"""Downloads, through each hub's real client, from a mock on this machine."""

import re
import subprocess
import sys
import threading

import pytest

from mock_hub import MockHub
from paraserve.models.store.catalogue import CATALOGUE, DEFAULT_SERVED
from paraserve.models.store.folder import BUNDLED
from support import CLIPS, EXPORTS, TEXTS, paraserve

MODEL = (BUNDLED / "demo/model.onnx").read_bytes()
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"
ALTERED = MODEL[:1_000_000] + bytes(1000) + MODEL[1_001_000:]
FILE = CLIPS / "beijing.flac"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    repositories = [
        "org/toy",
        CATALOGUE["paraformer-zh"].huggingface,
        CATALOGUE["paraformer-zh-8404"].modelscope,
        CATALOGUE["wav2vec2-en"].huggingface,
        "csukuangfj/sherpa-onnx-streaming-paraformer-bilingual-zh-en",
    ]
    tokens = (BUNDLED / "demo/tokens.txt").read_bytes()
    files = {"model.onnx": MODEL, "model.int8.onnx": b"", "tokens.txt": tokens, "test.wav": b""}
    server = MockHub(repositories, files)
    for name in ("HF_ENDPOINT", "MODELSCOPE_ENDPOINT"):
        monkeypatch.setenv(name, server.url)
    for name in ("HF_HOME", "HF_HUB_CACHE", "HF_XET_CACHE", "MODELSCOPE_CACHE", "MODELSCOPE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / name))
    for name in ("HF_HUB_OFFLINE", "HF_HUB_DISABLE_XET"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HF_XET_TELEMETRY_ENABLED", "0")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    # Otherwise ModelScope's client tries to find out which cloud region it runs in.
    monkeypatch.setenv("MODELSCOPE_DOWNLOAD_INTRA_CLOUD", "false")
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with server:
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    "choice",
    [[], ["--model=org/toy"], ["--model=paraformer-zh-8404", "--hub=modelscope"]],
    ids=["default", "hub id", "modelscope"],
)
def test_only_the_files_needed_come_and_later_starts_use_no_network(hub, choice):
    assert paraserve("transcribe", *choice, FILE)[:2] == (0, [TEXTS["beijing"]])
    assert not any("int8" in path or "test.wav" in path for path in hub.seen)
    assert any("/xorb/" in path for path in hub.seen) == ("--hub=modelscope" not in choice)
    hub.seen.clear()
    assert paraserve("transcribe", *choice, FILE)[:2] == (0, [TEXTS["beijing"]])
    assert hub.seen == []


@pytest.mark.parametrize("where", ["huggingface", "modelscope"])
def test_a_publishers_checkpoint_comes_with_its_side_files(hub, where):
    folder = EXPORTS / "checkpoints/sense-voice"
    hub.files = {path.name: path.read_bytes() for path in folder.iterdir()} | {"model.py": b""}
    arguments = "transcribe", "--model=org/toy", f"--hub={where}", FILE
    assert paraserve(*arguments)[:2] == (0, paraserve("transcribe", "--model", folder, FILE)[1])
    assert not any("model.py" in path for path in hub.seen)


def test_a_download_shows_that_a_punctuation_model_needs_jieba(hub):
    hub.files = {path.name: path.read_bytes() for path in (EXPORTS / "punctuation").iterdir()}
    hub.files["jieba_usr_dict"] = "北京\n".encode()
    status, _, errors = paraserve("pull", "org/toy")
    assert (status, "words from jieba" in errors) == (1, True)


def test_the_default_server_is_published_on_both_hubs():
    assert all(CATALOGUE[n].huggingface and CATALOGUE[n].modelscope for n in DEFAULT_SERVED)


def test_the_default_server_and_sense_voice_are_pinned():
    for name in (*DEFAULT_SERVED, "sense-voice"):
        assert re.fullmatch("[0-9a-f]{40}", CATALOGUE[name].revision or ""), name


def test_the_default_streaming_model_is_the_export_for_our_windows(hub):
    hub.files = {path.name: path.read_bytes() for path in (BUNDLED / "demo-streaming").iterdir()}
    status, lines, _ = paraserve("transcribe", "--model=paraformer-zh-streaming", FILE)
    assert (status, lines) == (0, [TEXTS["beijing"]])


def test_pull_prepares_a_model_and_the_list_shows_it(hub):
    def on_disk():
        return {line.split()[0] for line in paraserve("models")[1] if " yes " in line}

    assert on_disk() == {"demo", "demo-streaming", "demo-punct"}
    status, (folder,), _ = paraserve("pull", "paraformer-zh")
    assert (status, on_disk()) == (0, {"demo", "demo-streaming", "demo-punct", "paraformer-zh"})
    assert "rebuilding" not in paraserve("transcribe", "--model", folder, FILE)[2]


@pytest.mark.parametrize(
    ("name", "sent", "cause"),
    [
        ("model.onnx", POINTER, "git-lfs pointer"),
        ("model.onnx", MODEL[:9999], "cut-off"),
        ("model.onnx", ALTERED, "altered"),
        ("tokens.txt", b"<!DOCTYPE html><p>Sign in", "web page"),
    ],
    ids=["pointer", "cut off", "altered", "page"],
)
def test_a_bad_file_is_named_and_never_trusted_nor_deleted(hub, tmp_path, name, sent, cause):
    hub.xet, hub.replaced[name] = False, sent
    for _ in range(2):
        status, lines, errors = paraserve("transcribe", FILE)
        assert (status, lines) == (1, [])
        assert all(part in errors for part in (cause, name, "HF_ENDPOINT"))
    assert [each.read_bytes() for each in tmp_path.glob(f"*/*/snapshots/*/{name}")] == [sent]
    hub.replaced.clear()
    assert paraserve("transcribe", FILE)[:2] == (0, [TEXTS["beijing"]])


def test_modelscope_checks_its_files_too(hub):
    hub.replaced["model.onnx"] = ALTERED
    status, _, errors = paraserve("pull", "paraformer-zh-8404", "--hub=modelscope")
    assert status == 1
    assert "mismatch" in errors


def test_a_mirror_need_not_list_checksums(hub):
    hub.lists_checksums = False
    assert paraserve("transcribe", FILE)[:2] == (0, [TEXTS["beijing"]])


def test_a_name_takes_its_pinned_revision_and_completes_a_partial_download(hub, tmp_path):
    hub.files = {path.name: path.read_bytes() for path in (EXPORTS / "wav2vec2").iterdir()}
    revision = CATALOGUE["wav2vec2-en"].revision
    status, (folder,), _ = paraserve("pull", "wav2vec2-en")
    assert (status, folder.rpartition("/")[2]) == (0, revision)
    assert not any("main" in path for path in hub.seen)
    (settings,) = tmp_path.glob("*/*/snapshots/*/preprocessor_config.json")
    settings.unlink()
    assert paraserve("pull", "wav2vec2-en")[:2] == (0, [folder])


@pytest.mark.parametrize(
    ("name", "named", "not_named"),
    [
        ("paraformer-zh", "--model paraformer-zh --hub modelscope", "Check the name"),
        ("paraformer-zh-8404", "--model paraformer-zh-8404 --hub modelscope", "Check the name"),
        ("paraformer-en", "--model parakeet --hub huggingface", "parakeet --hub modelscope"),
        ("org/toy", "Check the name", "modelscope"),
    ],
)
def test_a_refusal_names_what_will_work_instead(hub, name, named, not_named):
    hub.status = 403
    status, _, errors = paraserve("pull", name)
    assert (status, named in errors, not_named in errors) == (1, True, False)


@pytest.mark.parametrize(
    ("status", "kind"), [(403, "HubRefusalError"), (500, "DownloadError"), (None, "DownloadError")]
)
def test_only_a_refusal_counts_as_one(hub, status, kind):
    """The tests of published models skip on a refusal, and fail on anything else."""
    hub.status, hub.xet, hub.replaced["model.onnx"] = status, False, ALTERED
    script = "from paraserve.models.store.lookup import find_model; find_model('org/toy')"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert f"hubs.{kind}: Cannot download" in done.stderr


def test_no_other_model_is_ever_substituted(hub, monkeypatch, free_ports):
    assert "not published on modelscope" in paraserve("pull", "parakeet", "--hub=modelscope")[2]
    assert "Cannot download org/absent" in paraserve("pull", "org/absent")[2]
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{free_ports[0]}")
    status, _, errors = paraserve("serve", "--port=0", "--http-port=0")
    assert status == 1
    assert all(part in errors for part in ("paraformer-zh-2024-03-09", "refused", "folder"))
