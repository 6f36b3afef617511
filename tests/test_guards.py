"""What is refused before it can cost anything, and that the refusal arrives as itself."""

import asyncio
import gzip
import http.client
import itertools
import json
import socket
import threading
import time
from unittest import mock

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from paraserve.api.grpc import calls as grpc_calls
from paraserve.api.http import connections as http_connections
from paraserve.client import AsyncClient, Config, Credentials, ParaserveError, RawFormat
from paraserve.errors import InvalidRequestError
from paraserve.models.paraformer.offline import OfflineParaformer
from paraserve.recognition.recognizer import Recognizer
from paraserve.settings import Security
from paraserve.v1 import speech_pb2 as pb
from paraserve.v1.speech_pb2_grpc import SpeechStub
from support import CLIPS, TEXTS, eventually, held_model, paraserve, serve

FILE = CLIPS / "tuhao.flac"
FORM = {"Content-Type": "multipart/form-data; boundary=b"}
TRANSCRIBE = "/v1/audio/transcriptions"


@pytest.fixture(scope="module")
def locked(options):
    with serve(["demo"], options, Credentials("k"), security=Security(api_keys=["k"])) as server:
        yield server


def connect(address):
    host, _, port = address.rpartition(":")
    return socket.create_connection((host, int(port)), timeout=30)


def ask(server, method, path, body=None, **headers):
    connection = http.client.HTTPConnection(server.http)
    connection.request(method, path, body, headers)
    with connection.getresponse() as response:
        answer = response.status, response.read().decode()
    connection.close()
    return answer


def form(**fields):
    parts = (
        f'--b\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n'.encode() + value + b"\r\n"
        for name, value in fields.items()
    )
    return b"".join(parts) + b"--b--\r\n"


def failure_of(server, message):
    with grpc.insecure_channel(server.address) as channel:
        call = channel.unary_unary("/paraserve.v1.Speech/Recognize").future(message)
        return call.code().name, call.details()


def test_a_message_without_a_key_is_never_read(locked):
    with mock.patch.object(grpc_calls.Rpc, "receive") as receive:
        assert failure_of(locked, bytes(30 << 20))[0] == "UNAUTHENTICATED"
    assert not receive.called


def test_too_many_fields_are_refused_before_they_are_converted(server):
    for count, cause in ((20_000, "10,000 hotwords"), (3_000_000, "bytes of settings")):
        config = pb.RecognitionConfig.FromString(b"\x42\0" * count)
        status, details = failure_of(server, pb.RecognizeRequest(config=config).SerializeToString())
        assert (status, cause in details) == ("INVALID_ARGUMENT", True)
    assert failure_of(server, b"\xff" * 9) == (
        "INVALID_ARGUMENT",
        "The message is no RecognizeRequest.",
    )
    with pytest.raises(InvalidRequestError, match="64 languages"):
        server.client.recognize(FILE, Config(languages=["zh"] * 65))


def test_a_long_message_keeps_its_status(client):
    with (
        mock.patch.object(Recognizer, "route", side_effect=InvalidRequestError("𠀀" * 5000)),
        pytest.raises(InvalidRequestError, match="𠀀"),
    ):
        client.recognize(FILE)


def test_a_refusal_reaches_a_client_that_is_still_writing(locked):
    async def flood():
        for _ in itertools.count():
            yield bytes(3200)

    async def status(call):
        with pytest.raises(ParaserveError) as failure:
            await call
        return failure.value.status

    async def stream(client, config):
        async for _ in client.stream(flood(), config):
            pass

    async def main():
        unknown = Config("unknown", RawFormat())
        async with AsyncClient(locked.address, Credentials("k")) as client:
            streams = {await status(stream(client, unknown)) for _ in range(100)}
            return streams | {
                await status(client.recognize(bytes(9 << 20), unknown)) for _ in range(30)
            }

    assert asyncio.run(main()) == {"NOT_FOUND"}


def test_a_client_may_ping_while_it_waits(server):
    pings = [("grpc.keepalive_time_ms", 100), ("grpc.http2.max_pings_without_data", 0)]
    with grpc.insecure_channel(server.address, pings) as channel:
        with held_model(OfflineParaformer):
            call = SpeechStub(channel).Recognize.future(
                pb.RecognizeRequest(audio=FILE.read_bytes())
            )
            time.sleep(4.5)
        assert call.result().text == TEXTS["tuhao"]


def test_connections_and_streams_that_say_nothing_are_dropped(server):
    done = threading.Event()
    with (
        connect(server.address) as to_grpc,
        connect(server.http) as to_http,
        grpc.insecure_channel(server.address) as channel,
        mock.patch.object(grpc_calls, "_CONFIG_SECONDS", 1),
    ):
        to_http.sendall(b"GET /hea")
        call = SpeechStub(channel).StreamingRecognize(iter(done.wait, True))
        assert "no config" in call.details()
        done.set()
        for connection in (to_grpc, to_http):
            while connection.recv(1000):
                pass


def test_at_the_limit_of_connections_the_longest_unused_one_makes_room(options):
    with (
        mock.patch.object(http_connections, "max_connections", return_value=5),
        mock.patch.object(http_connections, "SILENT_SECONDS", 600),
        serve(["demo"], options) as server,
    ):
        silent = [connect(server.http) for _ in range(20)]
        assert server.get("/readyz") == "ready\n"
        assert silent[0].recv(1) == b""
        for each in silent:
            each.close()


def test_health_needs_no_key_and_takes_only_small_requests(locked):
    with grpc.insecure_channel(locked.address) as channel:
        health = health_pb2_grpc.HealthStub(channel)
        serving = health_pb2.HealthCheckResponse(status="SERVING")
        assert next(health.Watch(health_pb2.HealthCheckRequest())) == serving
        large = health.Check.future(health_pb2.HealthCheckRequest(service="x" * 5000))
        assert large.code() == grpc.StatusCode.INVALID_ARGUMENT


@pytest.mark.parametrize(
    ("body", "headers", "cause"),
    [
        (b"\r\n" * 100_000 + form(file=b""), {}, "lines outside"),
        (gzip.compress(form(file=b"")), {"Content-Encoding": "gzip"}, "Content-Encoding"),
        (form(file=b"", hotwords=b"a," * 100_000), {}, "10,000 hotwords"),
        (form(file=b"", hotwords=b"a" + b"\t" * 100_000 + b"b:1"), {}, "characters in a hotword"),
    ],
    ids=["preamble", "gzip", "count", "tabs"],
)
def test_forms_out_of_proportion_are_refused(server, body, headers, cause):
    status, text = ask(server, "POST", TRANSCRIBE, body, **FORM, **headers)
    assert (status, cause in text) == (400, True)


@pytest.mark.parametrize(
    ("key", "size", "status"), [("k", 99, 100), ("k", 99 << 30, 413), ("x", 99, 401)]
)
def test_only_an_admitted_upload_is_told_to_continue(locked, key, size, status):
    with connect(locked.http) as connection:
        connection.sendall(
            f"POST {TRANSCRIBE} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {key}\r\n"
            f"Content-Type: {FORM['Content-Type']}\r\nContent-Length: {size}\r\n"
            "Expect: 100-continue\r\n\r\n".encode()
        )
        assert int(connection.recv(12).split()[1]) == status


@pytest.mark.parametrize("path", ["/metrics", "/v1/models"])
def test_a_rebound_name_reads_nothing(server, locked, path):
    assert ask(server, "GET", path, Host="other.example")[0] == 403
    assert ask(server, "GET", path, Host="localhost:1")[0] == 200
    assert ask(locked, "GET", path, Host="other.example", Authorization="Bearer k")[0] == 200


def subtitles_request(count, **more):
    word = {"text": "word", "start_seconds": 0, "end_seconds": 1, "confidence": 1}
    segment = {"text": "word", "start_seconds": 0, "end_seconds": 1, "words": [word]}
    return json.dumps([segment | more] * count)


def test_a_channel_is_a_number(server):
    for kind in ("srt", "vtt"):
        assert (
            ask(server, "POST", f"/v1/subtitles.{kind}", subtitles_request(1, channel="><b"))[0]
            == 400
        )


def test_stopping_waits_for_a_large_answer(options):
    with (
        serve(["demo"], options) as server,
        mock.patch("paraserve.api.http.page._render", return_value="x" * 30_000_000),
    ):
        connection = http.client.HTTPConnection(server.http)
        connection.request("POST", "/v1/subtitles.srt", subtitles_request(1))
        response = connection.getresponse()
        server.stop()
        eventually(lambda: ask(server, "GET", "/readyz")[0] == 503)
        time.sleep(1)
        assert len(response.read()) == 30_000_000
        connection.close()


@pytest.mark.parametrize("name", ["API_KEYS_FILE", "TLS_CLIENT_CA", "TLS_CERT"])
def test_an_empty_security_setting_stops_the_start(name):
    status, _, errors = paraserve("serve", "--model=demo", **{f"PARASERVE_{name}": ""})
    assert (status, f"{name} is set but empty" in errors) == (1, True)
