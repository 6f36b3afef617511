"""TLS, keys, and what reaches the log."""

import asyncio
import json
import ssl
import subprocess
import urllib.request

import grpc
import pytest
import trustme
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

from paraserve.api.keys import read_keys
from paraserve.client import Client, Config, Credentials, ParaserveError
from paraserve.errors import SetupError, UnauthenticatedError, UnavailableError
from paraserve.settings import Security
from paraserve.v1 import speech_pb2 as pb
from paraserve.v1.speech_pb2_grpc import SpeechStub
from support import CLIPS, COMMAND, TEXTS, Server, clip, eventually, finals, paraserve, pcm, serve

FILE, KEY = CLIPS / "hello.flac", "k-4f1c9"


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca")
    for name, signer in (("server", authority), ("client", authority), ("stranger", trustme.CA())):
        issued = signer.issue_cert("127.0.0.1")
        issued.cert_chain_pems[0].write_to_path(folder / name)
        issued.private_key_pem.write_to_path(folder / f"{name}.key")
    return folder


@pytest.fixture(scope="module")
def locked(options, pem):
    files = {"tls_cert": pem / "server", "tls_key": pem / "server.key", "tls_client_ca": pem / "ca"}
    mine = Credentials(KEY, ca=pem / "ca", cert=pem / "client", key=pem / "client.key")
    with serve(
        ["demo"], options, mine, security=Security(api_keys=["other", KEY], **files)
    ) as server:
        yield server


def https(server, pem, path, *, cert="client", key=KEY, **request):
    context = ssl.create_default_context(cafile=pem / "ca")
    if cert:
        context.load_cert_chain(pem / cert, pem / f"{cert}.key")
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    asked = urllib.request.Request(f"https://{server.http}{path}", headers=headers, **request)
    try:
        with urllib.request.urlopen(asked, context=context) as response:
            return response.status
    except urllib.error.HTTPError as error:
        return error.code


def test_a_client_with_a_certificate_and_a_key_gets_in(locked, pem):
    assert locked.client.recognize(FILE).text == TEXTS["hello"]
    assert finals(locked.client, [pcm(clip("hello"))])[0].segment.text == TEXTS["hello"]
    assert [https(locked, pem, path) for path in ("/metrics", "/v1/models")] == [200] * 2
    files = f"--server-ca={pem}/ca", f"--client-cert={pem}/client", f"--client-key={pem}/client.key"
    command = "transcribe", FILE, f"--server={locked.address}", *files
    assert paraserve(*command, PARASERVE_API_KEY=KEY)[:2] == (0, [TEXTS["hello"]])


@pytest.mark.parametrize("key", ["", "wrong", KEY.upper(), KEY[:-1]])
def test_every_call_needs_a_key(locked, pem, key):
    credentials = Credentials(key, ca=pem / "ca", cert=pem / "client", key=pem / "client.key")
    with Client(locked.address, credentials) as client:
        calls = [client.models, lambda: finals(client, [])]
        calls += [lambda: client.recognize(FILE), lambda: client.recognize(bytes(3 << 20))]
        for call in calls:
            with pytest.raises(UnauthenticatedError):
                call()
    assert https(locked, pem, "/metrics", key=key) == 401


def test_every_call_needs_a_trusted_certificate_but_probes_do_not(locked, pem):
    stranger = {"cert": pem / "stranger", "key": pem / "stranger.key"}
    for files in ({}, {"ca": pem / "ca"}, {"ca": pem / "ca", **stranger}):
        with (
            Client(locked.address, Credentials(KEY, **files)) as client,
            pytest.raises(UnavailableError),
        ):
            client.models()
    for path in ("/metrics", "/v1/models"):
        assert https(locked, pem, path, cert=None) == 401
    for path in ("/v1/audio/transcriptions", "/v1/subtitles.srt"):
        assert https(locked, pem, path, cert=None, data=b"[]") == 401
    context, url = (
        ssl.create_default_context(cafile=pem / "ca"),
        f"wss://{locked.http}/?api_key={KEY}",
    )

    async def end_at_once():
        # The blocking client uses one TLS socket from two threads, and now and then hangs.
        async with connect(url, ssl=context) as socket:
            await socket.send('{"is_speaking": false}')
            return json.loads(await socket.recv())["is_final"]

    with pytest.raises(InvalidStatus, match="401"):
        asyncio.run(end_at_once())
    context.load_cert_chain(pem / "client", pem / "client.key")
    assert all(asyncio.run(end_at_once()) for _ in range(50))
    with pytest.raises(OSError):  # noqa: PT011
        https(locked, pem, "/metrics", cert="stranger")
    assert [https(locked, pem, path, cert=None, key="") for path in ("/healthz", "/readyz")] == [
        200
    ] * 2


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"tls_cert": "server"}, "both --tls-cert and --tls-key"),
        ({"tls_client_ca": "ca"}, "both --tls-cert and --tls-key"),
        ({"tls_cert": "server", "tls_key": "client.key"}, "not a PEM certificate and its"),
        ({"tls_cert": "server", "tls_key": "server.key", "tls_client_ca": "client.key"}, "no PEM"),
    ],
)
def test_tls_that_cannot_work_stops_the_start(options, pem, files, message):
    security = Security(**{name: pem / file for name, file in files.items()})
    with pytest.raises(SetupError, match=message), serve(["demo"], options, security=security):
        pass


def test_key_files_as_people_save_them(tmp_path):
    path = tmp_path / "keys"
    path.write_bytes("\ufeffone \r\n\r\n# 客服\r\ntwo".encode())
    assert read_keys(path) == ["one", "two"]
    for content in (b"\n# none yet\n", "key".encode("utf-16"), "key".encode("utf-16-le"), b"a b"):
        path.write_bytes(content)
        with pytest.raises(SetupError):
            read_keys(path)


def test_the_log_is_json_with_request_ids_and_holds_no_speech_or_keys(free_ports, tmp_path):
    (tmp_path / "keys").write_text(KEY)
    server = Server(*(f"127.0.0.1:{port}" for port in free_ports), None)
    ports = f"--port={free_ports[0]}", f"--http-port={free_ports[1]}"
    command = [*COMMAND, "serve", "--model=demo", f"--api-keys-file={tmp_path}/keys", *ports]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            eventually(lambda: server.get("/readyz"))
            with Client(server.address, Credentials(KEY)) as client:
                client.recognize(FILE)
                finals(client, [pcm(clip("hello"))])
                with pytest.raises(ParaserveError) as failure:
                    client.recognize(FILE, Config("secret-name"))
            with grpc.insecure_channel(server.address) as channel:
                for mine in ("trace-7", 'secret" forged="1'):
                    metadata = ("authorization", f"Bearer {KEY}"), ("x-request-id", mine)
                    SpeechStub(channel).ListModels(pb.ListModelsRequest(), metadata=metadata)
        finally:
            process.terminate()
        log = process.stderr.read()
    calls = {
        line["request_id"]: line for line in map(json.loads, log.splitlines()) if "method" in line
    }
    assert len(calls) == 5
    assert calls[failure.value.request_id]["status"] == "NOT_FOUND"
    assert calls[failure.value.request_id]["reason"].startswith("No model is named …. This server")
    for line in (
        each for each in calls.values() if "Recognize" in each["method"] and each["status"] == "OK"
    ):
        assert (line["model"], line["audio_seconds"]) == (
            "demo",
            round(len(clip("hello")) / 16_000, 4),
        )
        assert min(line["queue_seconds"], line["model_seconds"]) > 0
    assert '"Stopped."' in log.splitlines()[-1]
    assert calls["trace-7"]["method"] == "ListModels"
    assert not any(secret in log for secret in (KEY, "secret", TEXTS["hello"]))
