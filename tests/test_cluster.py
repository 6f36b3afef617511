"""A server in several processes."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from types import SimpleNamespace
from unittest import mock

import psutil
import pytest
from websockets.sync.client import connect

from paraserve.api.health import Health
from paraserve.api.ports import claim_port
from paraserve.client import Client, Credentials, ParaserveError
from paraserve.errors import SetupError, UnauthenticatedError
from paraserve.serving import child
from support import (
    CLIPS,
    TEXTS,
    OpenStream,
    clip,
    eventually,
    finals,
    paraserve,
    pcm,
    serve_apart,
)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

FILE = CLIPS / "tuhao.flac"


def members(supervisor):
    """The engines, then the workers."""
    return sorted(
        (each for each in supervisor.children() if "spawn_main" in " ".join(each.cmdline())),
        key=lambda each: each.pid,
    )


def recognize_anew(server):
    with Client(server.address) as client:
        return client.recognize(FILE).text == TEXTS["tuhao"]


def by_websocket(server):
    with connect(f"ws://{server.http}") as socket:
        for message in ('{"mode": "offline"}', pcm(clip("tuhao")), '{"is_speaking": false}'):
            socket.send(message)
        return json.loads(socket.recv())["text"]


def hold_stream(stack, server):
    client = stack.enter_context(Client(server.address))
    return stack.enter_context(OpenStream(client, pcm(clip("beijing"))))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.cuda)])
def test_workers_share_a_port_a_limit_and_one_set_of_metrics(free_ports, device):
    settings = "--workers=3", f"--device={device},{device}", "--max-streams=5"
    with serve_apart(free_ports, *settings) as (server, supervisor), ExitStack() as stack:
        assert len(members(supervisor)) == 2 + 4
        assert all(recognize_anew(server) for _ in range(30))
        assert server.metric("paraserve_requests_total", status="OK") == 30
        assert server.metric("paraserve_batch_size_sum", model="demo") == 30
        assert server.metric("paraserve_model_info", device=device[:4].rstrip(":")) == 3
        with Client(server.address) as client:
            assert (
                finals(client, [pcm(clip("hello"))], "demo-streaming")[0].segment.text
                == TEXTS["hello"]
            )
        assert all(by_websocket(server) == TEXTS["tuhao"] for _ in range(8))
        assert server.metric("paraserve_audio_seconds_total", model="demo") == pytest.approx(
            38 * len(clip("tuhao")) / 16_000
        )
        for _ in range(5):
            hold_stream(stack, server)
        assert server.metric("paraserve_active", kind="streams") == 5
        with pytest.raises(ParaserveError, match="limit of 5 streams"):
            hold_stream(stack, server)
        status, _, errors = paraserve(
            "serve", "--model=demo", "--workers=2", f"--port={free_ports[0]}"
        )
        assert (status, "port is in use" in errors) == (1, True)


def test_dead_processes_are_replaced_and_counts_never_fall(free_ports):
    with serve_apart(free_ports, "--workers=2") as (server, supervisor), ExitStack() as stack:
        assert all(recognize_anew(server) for _ in range(10))
        assert server.metric("paraserve_requests_total", status="OK") == 10
        engine, *workers = members(supervisor)
        for worker in workers:
            worker.kill()
        eventually(lambda: recognize_anew(server))
        assert server.metric("paraserve_requests_total", status="OK") == 11

        stream = hold_stream(stack, server)
        engine.kill()
        stream.send(pcm(clip("tuhao")))
        with pytest.raises(ParaserveError) as failure:
            list(stream.updates)
        assert failure.value.status == "UNAVAILABLE"
        eventually(lambda: recognize_anew(server) and server.get("/readyz"))


def test_sigterm_lets_open_streams_finish_and_leaves_no_process(free_ports):
    with serve_apart(free_ports, "--workers=2") as (server, supervisor), ExitStack() as stack:
        children, stream = members(supervisor), hold_stream(stack, server)
        supervisor.terminate()
        time.sleep(0.5)
        assert stream.end() == [TEXTS["beijing"]]
        assert supervisor.wait(30) == 0
        assert not any(child.is_running() for child in children)


def test_a_model_that_cannot_load_stops_the_whole_server():
    status, _, errors = paraserve(
        "serve", "--model", os.devnull, "--workers=2", "--port=0", "--http-port=0"
    )
    assert (status, "There is no folder" in errors) == (1, True)


def test_a_worker_loads_neither_the_runtime_nor_the_models(free_ports):
    with (
        serve_apart(free_ports, "--workers=2") as (server, supervisor),
        Client(server.address) as client,
    ):
        client.recognize(CLIPS / "tuhao.flac")
        with_runtime = [
            child
            for child in supervisor.children()
            if any("onnxruntime" in each.path for each in child.memory_maps())
        ]
        assert len(with_runtime) == 1
    imports = "import paraserve.cli, paraserve.serving.roles, paraserve.serving.server, sys"
    listing = subprocess.check_output([sys.executable, "-c", f"{imports}; print(*sys.modules)"])
    assert not re.search(rb"onnx|paraserve\.(models|runtime)", listing)


def test_a_claimed_port_cannot_be_claimed_again_before_its_workers_listen():
    with claim_port("127.0.0.1", 0, "--port") as port, pytest.raises(SetupError, match="in use"):
        claim_port("127.0.0.1", port, "--port").__enter__()


@pytest.mark.parametrize("workers", [1, 2])
def test_sighup_reloads_the_keys_and_ends_a_revoked_keys_streams(free_ports, tmp_path, workers):
    def works(key):
        with Client(server.address, Credentials(key)) as client:
            try:
                return bool(client.models())
            except UnauthenticatedError:
                return False

    (keys := tmp_path / "keys").write_text("old")
    settings = f"--workers={workers}", f"--api-keys-file={keys}"
    with (
        serve_apart(free_ports, *settings) as (server, process),
        Client(server.address, Credentials("old")) as client,
        OpenStream(client, pcm(clip("beijing"))) as stream,
    ):
        keys.write_text("new")
        process.send_signal(signal.SIGHUP)
        with pytest.raises(UnauthenticatedError):
            list(stream.updates)
        keys.write_text("")
        process.send_signal(signal.SIGHUP)
        for worker in members(process)[1:]:
            worker.kill()
        eventually(
            lambda: all(works("new") and not works("old") and not works("") for _ in range(9))
        )


def test_a_frozen_engine_makes_the_server_unready_then_unhealthy_and_is_replaced(free_ports):
    def fails(path):
        try:
            return not server.get(path)
        except OSError as error:
            return "503" in str(error)

    with serve_apart(free_ports, "--workers=2") as (server, supervisor):
        members(supervisor)[0].suspend()
        eventually(lambda: fails("/readyz"))
        assert server.get("/healthz") and server.get("/metrics")  # noqa: PT018
        eventually(lambda: fails("/healthz"))
        eventually(lambda: server.get("/readyz") and recognize_anew(server))


def test_a_hung_worker_does_not_outlive_its_supervisor(free_ports):
    with serve_apart(free_ports, "--workers=2") as (_, supervisor):
        (worker := members(supervisor)[-1]).suspend()
        supervisor.kill()
        eventually(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)


def test_an_engine_that_fails_at_every_start_is_tried_ever_later_and_is_unhealthy():
    pauses = []

    async def sleep(seconds):
        pauses.append((seconds, failing.check(0.5)))
        if len(pauses) == 4:
            raise EOFError

    failing = child.Child("Engine", SimpleNamespace(run=sys.exit), "json")
    with mock.patch.object(child, "asyncio", SimpleNamespace(sleep=sleep)), pytest.raises(EOFError):
        asyncio.run(failing.keep_alive())
    assert pauses == [
        (0.5, Health.UNREADY),
        (1, Health.UNREADY),
        (2, Health.UNHEALTHY),
        (4, Health.UNHEALTHY),
    ]
