"""Which models a command loads. The hub here has none, and only notes what it is asked for."""

import threading

import pytest

from mock_hub import MockHub
from paraserve.cli.model_choice import punctuation_model, speech_models
from paraserve.types import Config
from support import CLIPS, paraserve

COMMANDS = [("transcribe", CLIPS / "hello.flac"), ("eval", CLIPS)]


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Gives a command's exit status, its standard error, and its requests to the hub."""
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in ("HF_HOME", "HF_HUB_CACHE"):
        monkeypatch.setenv(name, str(tmp_path / name))

    def run(*arguments):
        status, _, errors = paraserve(*arguments, HF_ENDPOINT=hub.url)
        return status, errors, hub.seen

    with MockHub([], {}) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        yield run
        hub.shutdown()


@pytest.mark.parametrize("command", COMMANDS)
def test_the_language_chooses_what_is_downloaded(run, command):
    _, errors, requests = run(*command, "--language=fr")
    assert errors.startswith("paraserve: Using parakeet")
    assert requests
    assert all("parakeet" in each for each in requests)


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--language=fr,zh"], "No model in the catalogue knows"),
        (["--language=fr", "--model=paraformer-zh"], "does not know fr. Use --model parakeet"),
        (["--language=zh", "--model=mine=parakeet", "--model=punct-zh-en"], "does not know zh"),
    ],
)
def test_a_language_that_is_not_known_downloads_nothing(run, command, options, message):
    status, errors, requests = run(*command, *options)
    assert (status, requests) == (1, [])
    assert message in errors


@pytest.mark.parametrize(
    ("given", "languages", "chosen"),
    [
        ([], [], ["paraformer-zh"]),
        ([], ["en"], ["paraformer-zh"]),
        ([], ["en-GB", "FR"], ["parakeet"]),
        ([], ["zh", "ja"], ["sense-voice"]),
        (["demo", "parakeet"], ["fr"], ["demo", "parakeet"]),
        (["some/folder"], ["sw"], ["some/folder"]),
        (["mine:sw=demo"], ["sw"], ["mine:sw=demo"]),
    ],
)
def test_speech_models(given, languages, chosen):
    assert speech_models(given, languages) == chosen


@pytest.mark.parametrize(
    ("model", "config", "chosen"),
    [
        ("paraformer-zh", Config(), ""),
        ("paraformer-zh", Config(punctuation=True, written_numbers=True), "punct-zh-en"),
        ("demo", Config(punctuation=True), "demo-punct"),
        ("parakeet", Config(punctuation=True, languages=["fr"]), ""),
        ("sense-voice", Config(punctuation=True), "punct-zh-en"),
        ("sense-voice", Config(punctuation=True, languages=["ja"]), ""),
        ("sense-voice", Config(punctuation=True, written_numbers=True), ""),
    ],
)
def test_a_punctuation_model_is_asked_for_only_if_it_is_of_use(model, config, chosen):
    assert punctuation_model([model], config) == chosen
