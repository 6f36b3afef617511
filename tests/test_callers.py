"""Who counts as one caller, and what a reload of the keys does to open calls and to secrets."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from unittest import mock

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from paraserve.api.callers import identify
from paraserve.api.grpc.calls import peer_address
from paraserve.api.openai import client_secrets
from paraserve.client import Client, Credentials
from paraserve.errors import OverloadedError, UnauthenticatedError
from paraserve.models.paraformer.offline import OfflineParaformer
from paraserve.settings import Limits, Security
from support import (
    TEXTS,
    OpenStream,
    clip,
    encoded,
    eventually,
    finals,
    held_model,
    pcm,
    serve,
    stopped_clock,
    with_pauses,
)
from test_openai import client_of

SPEECH = pcm(clip("tuhao"))


@pytest.fixture(scope="module")
def four_streams(options):
    limits, security = Limits(streams=4), Security(api_keys=["k"])
    with (
        stopped_clock(),
        serve(["demo", "demo-streaming"], options, limits=limits, security=security) as server,
    ):
        yield server


@pytest.fixture
def server(four_streams):
    yield four_streams
    eventually(lambda: not four_streams.leases())


@pytest.fixture
def stack(server):
    with ExitStack() as stack:
        yield stack


def set_keys(server, *keys):
    server.on_its_loop(server.gate.replace_keys, keys)


def hold_every_stream(stack, server, key):
    client = stack.enter_context(Client(server.address, Credentials(key)))
    return [stack.enter_context(OpenStream(client, SPEECH)) for _ in range(4)]


def gets_a_stream(server, key):
    with Client(server.address, Credentials(key)) as client:
        try:
            return finals(client, [SPEECH])[0].segment.text == TEXTS["tuhao"]
        except OverloadedError:
            return False


def test_each_of_many_keys_has_its_own_part(server, stack):
    set_keys(server, *(f"key{number}" for number in range(1, 300)))
    hold_every_stream(stack, server, "key1")
    assert [gets_a_stream(server, key) for key in ("key1", "key255")] == [False, True]


def test_an_address_is_one_caller_on_both_ports(server, stack):
    set_keys(server)
    hold_every_stream(stack, server, "")
    with connect(f"ws://{server.http}/") as socket:
        socket.send(json.dumps({"mode": "2pass"}))
        socket.send(SPEECH)
        assert json.loads(socket.recv(60)).get("status") == "RESOURCE_EXHAUSTED"


@pytest.mark.parametrize(
    ("peer", "address"),
    [
        ("ipv4:192.0.2.1:5000", "::ffff:192.0.2.1"),
        ("ipv6:%5B2001:db8::1%5D:5000", "2001:db8::1"),
        ("ipv6:[fe80::1%25eth0]:5000", "fe80::1"),
    ],
)
def test_each_port_has_its_own_way_to_write_an_address(peer, address):
    assert identify(None, peer_address(peer)) == identify(None, address)


def test_no_two_addresses_are_one_caller():
    assert len({identify(None, f"2001:db8::{number:x}") for number in range(5000)}) == 5000


def test_open_calls_stay_with_their_key_when_it_moves(server, stack):
    set_keys(server, "gone", "large")
    streams = hold_every_stream(stack, server, "large")
    set_keys(server, "large", "new")
    assert [gets_a_stream(server, key) for key in ("large", "new")] == [False, True]
    assert [each.end() for each in streams] == [[TEXTS["tuhao"]]] * 4


def test_a_revoked_keys_calls_end_even_if_they_have_sent_everything(server, stack):
    set_keys(server, "revoked", "kept")
    client = stack.enter_context(Client(server.address, Credentials("revoked")))
    stream = stack.enter_context(OpenStream(client, SPEECH))
    with ThreadPoolExecutor() as pool, held_model(OfflineParaformer) as go:
        recording = pool.submit(client.recognize, encoded(with_pauses(["tuhao"] * 100)))
        eventually(lambda: go.runs)
        set_keys(server, "kept")
        go.set()
        with pytest.raises(UnauthenticatedError):
            recording.result()
    with pytest.raises(UnauthenticatedError):
        list(stream.updates)


def opens_a_session(server, secret):
    try:
        with connect(f"ws://{server.http}/v1/realtime?api_key={secret}") as socket:
            return json.loads(socket.recv(60))["type"] == "session.created"
    except InvalidStatus as refusal:
        return refusal.response.status_code != 401


def test_a_client_secret_follows_its_key_and_dies_with_it(server):
    set_keys(server, "first", "second")
    with client_of(server) as client:
        secret = client.with_options(api_key="second").realtime.client_secrets.create().value
    for keys in (["second"], ["a", "b", "c", "second"]):
        set_keys(server, *keys)
        # As on a worker that has never seen a secret.
        with mock.patch.multiple(client_secrets, _signing_keys={}, _digests={}):
            assert opens_a_session(server, secret)
    assert opens_a_session(server, secret)
    start, payload, signature = secret.split(".")
    assert not opens_a_session(server, f"{start}.{payload}A.{signature}")
    set_keys(server, "first", "other")
    assert not opens_a_session(server, secret)


def test_an_unknown_secret_is_looked_for_only_near_its_place(server):
    set_keys(server, *(f"key-{number}" for number in range(1000)))
    with mock.patch.multiple(client_secrets, _signing_keys={}, _digests={}, _ROUNDS=1):
        assert not opens_a_session(server, "ek_500-unknown.payload.signature")
        assert len(client_secrets._signing_keys) == 65
