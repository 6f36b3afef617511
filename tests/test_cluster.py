"""A server in several processes."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import textwrap
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import psutil
import pytest
from websockets.sync.client import connect

import support
from paraserve.api.health import Health
from paraserve.api.ports import claim_port
from paraserve.client import Client, Credentials, ParaserveError
from paraserve.errors import SetupError, UnauthenticatedError
from paraserve.serving import child
from paraserve.serving.child_process import ChildProcess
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


def accepts(server, key):
    with Client(server.address, Credentials(key)) as client:
        try:
            return bool(client.models())
        except UnauthenticatedError:
            return False


def reaches(server, value, metric, **labels):
    """A process that is slow to answer is shown by its last answer, so one reading may be stale."""
    eventually(lambda: server.metric(metric, **labels) == value)


def is_ready(server):
    try:
        return bool(server.get("/readyz"))
    except OSError:
        return False


@contextmanager
def patched_server(patch, ports, *arguments):
    """By default two workers. Each of the server's processes first runs the code in `patch`."""
    with ExitStack() as stack:
        script = Path(stack.enter_context(tempfile.TemporaryDirectory()), "patched.py")
        main = "if __name__ == '__main__': import paraserve.__main__"
        script.write_text(f"import os, psutil\n{textwrap.dedent(patch)}\n{main}")
        stack.enter_context(mock.patch.object(support, "COMMAND", [sys.executable, script]))
        server, supervisor = stack.enter_context(serve_apart(ports, "--workers=2", *arguments))
        try:
            yield server, supervisor
        finally:
            if supervisor.is_running():
                supervisor.kill()


class HangClock:
    """With its `patch`, the test says for how long the paused children have been silent."""

    def __init__(self, folder):
        self._path = folder / "seconds"
        self.set(0)
        self.patch = f"""
            from paraserve.serving.child import Child
            real_check = Child.check
            def check(child, _):
                status = child._ready and psutil.Process(child._process.pid).status()
                if status != psutil.STATUS_STOPPED:
                    return real_check(child, 0)
                seconds = os.path.getsize({str(self._path)!r})
                return real_check(child, seconds - child._silent_seconds)
            Child.check = check
        """

    def set(self, seconds):
        self._path.touch()
        os.truncate(self._path, seconds)  # Unlike a file's text, its size changes in one step.


def hold_stream(stack, server):
    client = stack.enter_context(Client(server.address))
    return stack.enter_context(OpenStream(client, pcm(clip("beijing"))))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.cuda)])
def test_workers_share_a_port_a_limit_and_one_set_of_metrics(free_ports, device):
    settings = "--workers=3", f"--device={device},{device}", "--max-streams=5"
    never_give_way = """
        from paraserve.limits import reaper
        reaper._GIVE_WAY_SECONDS *= 1000
    """
    with (
        patched_server(never_give_way, free_ports, *settings) as (server, supervisor),
        ExitStack() as stack,
    ):
        assert len(members(supervisor)) == 2 + 4
        assert all(recognize_anew(server) for _ in range(30))
        reaches(server, 30, "paraserve_requests_total", status="OK")
        reaches(server, 30, "paraserve_batch_size_sum", model="demo")
        reaches(server, 3, "paraserve_model_info", device=device[:4].rstrip(":"))
        with Client(server.address) as client:
            assert (
                finals(client, [pcm(clip("hello"))], "demo-streaming")[0].segment.text
                == TEXTS["hello"]
            )
        assert all(by_websocket(server) == TEXTS["tuhao"] for _ in range(8))
        seconds = pytest.approx(38 * len(clip("tuhao")) / 16_000)
        reaches(server, seconds, "paraserve_audio_seconds_total", model="demo")
        for _ in range(5):
            hold_stream(stack, server)
        reaches(server, 5, "paraserve_active", kind="streams")
        with pytest.raises(ParaserveError, match="limit of 5 streams"):
            hold_stream(stack, server)
        status, _, errors = paraserve(
            "serve", "--model=demo", "--workers=2", f"--port={free_ports[0]}"
        )
        assert (status, "port is in use" in errors) == (1, True)


def test_dead_processes_are_replaced_and_counts_never_fall(free_ports):
    with serve_apart(free_ports, "--workers=2") as (server, supervisor), ExitStack() as stack:
        assert all(recognize_anew(server) for _ in range(10))
        reaches(server, 10, "paraserve_requests_total", status="OK")
        engine, *workers = members(supervisor)
        for worker in workers:
            worker.kill()
        eventually(lambda: recognize_anew(server))
        reaches(server, 11, "paraserve_requests_total", status="OK")

        stream = hold_stream(stack, server)
        engine.kill()
        stream.send(pcm(clip("tuhao")))
        with pytest.raises(ParaserveError) as failure:
            list(stream.updates)
        assert failure.value.status == "UNAVAILABLE"
        eventually(lambda: recognize_anew(server) and server.get("/readyz"))


def test_sigterm_lets_open_streams_finish_and_leaves_no_process(free_ports):
    settings = "--workers=2", "--drain-seconds=600"
    with serve_apart(free_ports, *settings) as (server, supervisor), ExitStack() as stack:
        children, stream = members(supervisor), hold_stream(stack, server)
        supervisor.terminate()
        eventually(lambda: not is_ready(server))
        assert stream.end() == [TEXTS["beijing"]]
        assert supervisor.wait(60) == 0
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
        works = partial(accepts, server)
        keys.write_text("")
        process.send_signal(signal.SIGHUP)
        for worker in members(process)[1:]:
            worker.kill()
        eventually(
            lambda: all(works("new") and not works("old") and not works("") for _ in range(9))
        )


def test_a_frozen_engine_makes_the_server_unready_then_unhealthy_and_is_replaced(
    free_ports, tmp_path
):
    def fails(path):
        try:
            return not server.get(path)
        except OSError as error:
            return "503" in str(error)

    clock = HangClock(tmp_path)
    with patched_server(clock.patch, free_ports) as (server, supervisor):
        members(supervisor)[0].suspend()
        clock.set(5)
        eventually(lambda: fails("/readyz"))
        assert server.get("/healthz") and server.get("/metrics")  # noqa: PT018
        clock.set(20)
        eventually(lambda: fails("/healthz"))
        clock.set(30)
        eventually(lambda: server.get("/readyz") and recognize_anew(server))


def test_a_hung_worker_does_not_outlive_its_supervisor(free_ports):
    with serve_apart(free_ports, "--workers=2") as (_, supervisor):
        (worker := members(supervisor)[-1]).suspend()
        supervisor.kill()
        eventually(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)


def test_an_engine_that_fails_at_every_start_is_tried_ever_later_and_is_unhealthy():
    pauses = []

    async def main():
        async def sleep(seconds):
            pauses.append((seconds, failing.check(0.5)))
            if len(pauses) == 4:
                raise EOFError

        failing = child.Child("Engine", SimpleNamespace(run=sys.exit), "json")
        with mock.patch.object(child, "asyncio", SimpleNamespace(sleep=sleep)):
            await failing.keep_alive()

    with pytest.raises(EOFError):
        asyncio.run(main())
    assert pauses == [
        (0.5, Health.UNREADY),
        (1, Health.UNREADY),
        (2, Health.UNHEALTHY),
        (4, Health.UNHEALTHY),
    ]


def test_a_hung_worker_is_replaced_while_many_keys_wait_for_it(free_ports, tmp_path, capfd):
    (keys := tmp_path / "keys").write_text("old")
    clock = HangClock(tmp_path)
    with patched_server(clock.patch, free_ports, f"--api-keys-file={keys}") as (server, supervisor):
        workers = members(supervisor)[1:]
        for worker in workers:
            worker.suspend()
        keys.write_text("\n".join(f"{number:064}" for number in range(20_000)))
        supervisor.send_signal(signal.SIGHUP)
        eventually(lambda: "Reloaded the API keys" in capfd.readouterr().err)
        clock.set(30)
        eventually(lambda: not any(worker.is_running() for worker in workers))
        eventually(lambda: accepts(server, f"{19_999:064}"))
        assert not accepts(server, "old")


def test_a_worker_is_replaced_once_the_supervisor_has_descriptors_again(free_ports, capfd):
    import resource

    with serve_apart(free_ports, "--workers=2") as (server, supervisor):
        worker = members(supervisor)[-1]
        limits = supervisor.rlimit(resource.RLIMIT_NOFILE)
        supervisor.rlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
        worker.kill()
        eventually(lambda: "Too many open files" in capfd.readouterr().err)
        with pytest.raises(OSError, match="503"):
            server.get("/metrics")
        supervisor.rlimit(resource.RLIMIT_NOFILE, limits)
        eventually(lambda: len(members(supervisor)) == 3 and server.get("/readyz"))
        assert server.get("/metrics")


@pytest.mark.parametrize(
    ("broken", "name"),
    [("check", "The health check"), ("replace_keys", "The reloading of keys")],
)
def test_the_server_ends_with_an_error_if_a_task_of_the_supervisor_fails(
    free_ports, tmp_path, capfd, broken, name
):
    (keys := tmp_path / "keys").write_text("old")
    trigger = tmp_path / "break"
    patch = f"""
        from paraserve.serving.child import Child
        real = Child.{broken}
        def fail(*arguments):
            if os.path.exists({str(trigger)!r}):
                raise MemoryError
            return real(*arguments)
        Child.{broken} = fail
    """
    with patched_server(patch, free_ports, f"--api-keys-file={keys}") as (_, supervisor):
        children = members(supervisor)
        trigger.touch()
        if broken == "replace_keys":
            supervisor.send_signal(signal.SIGHUP)
        assert supervisor.wait(60) == 1
        assert not any(each.is_running() for each in children)
    errors = capfd.readouterr().err
    assert "MemoryError" in errors
    assert f"{name} has stopped" in errors


def fail_to_collect(metrics, link):
    metrics.registry.collect = mock.Mock(side_effect=KeyError)
    link.status.send("")
    signal.pause()


def test_a_child_that_can_no_longer_give_metrics_ends_with_an_error(capfd):
    async def main():
        process = ChildProcess("Engine 0", SimpleNamespace(run=fail_to_collect), "json")
        await process.ready()
        process.scrape(0)
        return await asyncio.wait_for(process.ended(), 60)

    assert asyncio.run(main()) == 1
    assert "Engine 0 failed" in capfd.readouterr().err
