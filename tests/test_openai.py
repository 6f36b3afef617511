"""The OpenAI API, with the openai package and curl; and which sites may use the HTTP port."""

import io
import json
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

import openai
import pytest
import srt
import webvtt
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from paraserve.settings import Limits, Security
from support import CLIPS, TEXTS, clip, encoded, serve, with_pauses

FILE, HEARD = CLIPS / "hello.flac", "Hello, world. Speech recognition is fast."


def client_of(server, key="unused"):
    return openai.OpenAI(base_url=f"http://{server.http}/v1", api_key=key)


@pytest.fixture
def transcribe(server):
    with client_of(server) as client:
        yield lambda file=FILE, **more: client.audio.transcriptions.create(
            model="whisper-1", file=file, **more
        )


def test_json_text_and_events(transcribe):
    assert transcribe().text == HEARD
    assert transcribe(response_format="text", prompt="Anything.", temperature=0.2) == f"{HEARD}\n"
    assert [each.type for each in transcribe(stream=True)][-1] == "transcript.text.done"
    assert transcribe(CLIPS / "tuhao.flac", language="zh").text == f"{TEXTS['tuhao']}。"
    name = Path(__file__).parent / "audio/name.flac"
    for hotwords in ("北京,黎明:2", "北京:1,黎明:2", "黎明:0,9,北京"):
        assert transcribe(name, extra_body={"hotwords": hotwords}).text == "你好，黎明。"


def test_keywords_and_languages(transcribe):
    name = Path(__file__).parent / "audio/name.flac"
    assert transcribe(name, extra_body={"keywords": ["北京", "黎明"]}).text == "你好，黎明。"
    assert transcribe(extra_body={"languages": ["en", "zh"]}).text == HEARD
    with pytest.raises(openai.NotFoundError, match="en and fr"):
        transcribe(extra_body={"languages": ["en", "fr"]})


def test_the_language_is_the_one_spoken_and_not_the_first_hint(transcribe):
    hints = {"languages": ["zh", "en"]}
    assert transcribe(response_format="verbose_json", extra_body=hints).language == "english"
    *_, done = transcribe(stream=True, extra_body=hints)
    assert done.to_dict()["languages"] == [{"code": "en"}]


def test_a_listed_model_can_be_retrieved(options):
    with (
        serve(["demo"], options, security=Security(api_keys=["k"])) as server,
        client_of(server, "k") as client,
    ):
        assert [client.models.retrieve("demo")] == client.models.list().data
        with pytest.raises(openai.NotFoundError, match=r"no model “org/other”.*has: demo"):
            client.models.retrieve("org/other")
        with pytest.raises(openai.AuthenticationError):
            client.with_options(api_key="other").models.retrieve("demo")


def test_an_unknown_route_is_an_error_that_the_package_can_read(server):
    with client_of(server) as client, pytest.raises(openai.NotFoundError) as failure:
        client.audio.translations.create(model="whisper-1", file=FILE)
    assert "no POST “/v1/audio/translations”" in failure.value.body["message"]


def test_verbose_json_with_words(transcribe):
    result = transcribe(
        response_format="verbose_json", timestamp_granularities=["word", "segment"], language="en"
    )
    openai.types.audio.TranscriptionVerbose.model_validate(result.to_dict())
    assert (result.language, result.duration) == ("english", len(clip("hello")) / 16_000)
    assert (
        " ".join(word.word for word in result.words)
        == " ".join(each.text for each in result.segments)
        == HEARD
    )
    assert (
        result.segments[0].start <= result.words[0].start < result.words[-1].end <= result.duration
    )


def test_subtitles_of_a_long_file(transcribe):
    file = "../<b>会议\n.wav", encoded(with_pauses(["hello"] * 20))
    cues = list(srt.parse(transcribe(file, response_format="srt")))
    assert " ".join(cue.content for cue in cues) == transcribe(file).text
    assert transcribe(file).text.count("Hello, world.") == 20
    captions = webvtt.from_buffer(io.StringIO(transcribe(file, response_format="vtt")))
    assert [each.text for each in captions] == [cue.content for cue in cues]


@pytest.mark.parametrize("name", ["a;b;c.flac", "a; name=model; b.flac", 'a";b;c\\', ";;;"])
@pytest.mark.filterwarnings("ignore::aiohttp.BadContentDispositionHeader")  # As the server does.
def test_a_files_name_does_not_matter(transcribe, name):
    assert transcribe((name, FILE.read_bytes())).text == HEARD


def test_audio_in_another_field_is_named(server):
    with client_of(server) as client, pytest.raises(openai.BadRequestError, match="“audio” is not"):
        client.post(
            "/audio/transcriptions",
            cast_to=object,
            files=[("audio", FILE.read_bytes())],
            options={"headers": {"Content-Type": "multipart/form-data"}},
        )


def test_errors_reach_the_caller_with_their_cause(transcribe):
    with pytest.raises(openai.BadRequestError, match="cannot be decoded") as failure:
        transcribe(b"these bytes are not audio")
    assert failure.value.request_id
    with pytest.raises(openai.BadRequestError, match="response_format must be"):
        transcribe(response_format="diarized_json")
    with pytest.raises(openai.NotFoundError, match="No model knows “fr”"):
        transcribe(language="fr")


@pytest.mark.programs
def test_curl(server):
    def curl(*arguments):
        command = ["curl", "-sS", f"http://{server.http}/v1/audio/transcriptions", *arguments]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    assert curl("-F", f"file=@{FILE}", "-F", "model=demo-streaming")["text"] == HEARD
    assert "one field named file" in curl("-F", f"audio={FILE}")["error"]["message"]
    assert "multipart" in curl("--data-binary", f"@{FILE}")["error"]["message"]
    broken = "-H", "Content-Type: multipart/form-data; boundary=x", "--data-binary"
    for body in ("", "--x\r\n", '--x\r\nContent-Disposition: form-data; name="file"\r\n\r\ncut'):
        assert curl(*broken, body)["error"]["code"] == "invalid_argument"


def test_keys_limits_and_metrics_apply(options):
    settings = {"security": Security(api_keys=["k"]), "limits": Limits(upload_mb=1)}
    with serve(["demo"], options, **settings) as server, client_of(server, "k") as client:
        assert [model.id for model in client.models.list()] == ["demo"]
        create = client.audio.transcriptions.create
        assert create(model="demo", file=FILE).text == TEXTS["hello"]
        with pytest.raises(openai.APIStatusError, match="413"):
            create(model="demo", file=bytes(3 << 20))
        with pytest.raises(openai.AuthenticationError):
            client.with_options(api_key="other").audio.transcriptions.create(
                model="demo", file=FILE
            )
        request = urllib.request.Request(
            f"http://{server.http}/metrics", headers={"Authorization": "Bearer k"}
        )
        with urllib.request.urlopen(request) as page:
            assert b'{method="openai.transcriptions",status="OK"} 1.0' in page.read()


def test_other_sites_are_refused_unless_allowed(options):
    def ask(origin, method="GET", **headers):
        request = urllib.request.Request(
            f"http://{server.http}/v1/models", None, {"Origin": origin, **headers}, method=method
        )
        try:
            response = urllib.request.urlopen(request)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.headers["Access-Control-Allow-Origin"]

    friend = "https://app.example"
    with serve(["demo"], options, security=Security(origins=[f"{friend}/"])) as server:
        assert ask(f"http://{server.http}") == (200, None)
        assert (ask(friend), ask(friend, "OPTIONS")) == ((200, friend), (204, friend))
        for stranger in (
            "https://other.example",
            f"{friend}.other.example",
            "null",
            "http://127.0.0.1:1",
        ):
            assert (ask(stranger), ask(stranger, "OPTIONS")) == ((403, None), (204, None))
            with (
                pytest.raises(InvalidStatus, match="403"),
                connect(f"ws://{server.http}", origin=stranger),
            ):
                pass
        # A site that has pointed its own name at this address.
        assert ask("http://other.example:8080", Host="other.example:8080") == (403, None)
