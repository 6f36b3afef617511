"""Commands act on signals themselves. For a container's first process, there is no default."""

import os
import shutil
import signal
import subprocess
from contextlib import contextmanager

import pytest

from paraserve.client import Client
from paraserve.models.store.folder import BUNDLED
from support import COMMAND, OpenStream, clip, pcm

stop_signals = pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])


@contextmanager
def started(*arguments):
    command = [*COMMAND, "serve", "--http-port=0", *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@stop_signals
@pytest.mark.parametrize("workers", [1, 2])
def test_a_signal_while_models_load_ends_the_server(tmp_path, number, workers):
    shutil.copy(BUNDLED / "demo/model.onnx", tmp_path)
    os.mkfifo(tokens := tmp_path / "tokens.txt")
    # Opening the pipe waits until the server reads it, and holding it keeps the server there.
    with (
        started(f"--model={tmp_path}", "--port=0", f"--workers={workers}") as process,
        tokens.open("w"),
    ):
        process.send_signal(number)
        assert process.wait(60) == 128 + number


@stop_signals
def test_a_second_signal_does_not_wait_for_open_calls(free_ports, number):
    arguments = "--model=demo-streaming", f"--port={free_ports[0]}", "--drain-seconds=600"
    with started(*arguments) as process:
        assert any("Ready" in line for line in process.stderr)
        with (
            Client(f"127.0.0.1:{free_ports[0]}") as client,
            OpenStream(client, pcm(clip("beijing"))),
        ):
            process.send_signal(number)
            assert any("Stopping" in line for line in process.stderr)
            process.send_signal(number)
            assert process.wait(60) == 128 + number


def test_sighup_with_no_keys_file_is_ignored(free_ports):
    with started("--model=demo", f"--port={free_ports[0]}") as process:
        assert any("Ready" in line for line in process.stderr)
        process.send_signal(signal.SIGHUP)
        assert any("SIGHUP is ignored" in line for line in process.stderr)
        with Client(f"127.0.0.1:{free_ports[0]}") as client:
            assert client.models()


def test_sighup_before_the_server_has_started_is_kept_for_later(tmp_path):
    os.mkfifo(keys := tmp_path / "keys")
    with started("--model=demo", "--port=0", f"--api-keys-file={keys}") as process:
        with keys.open("w") as pipe:  # This waits until the server reads it.
            keys.unlink()
            keys.write_text("one\ntwo")
            process.send_signal(signal.SIGHUP)
            pipe.write("old")
        assert any("Reloaded the API keys: 2" in line for line in process.stderr)


def test_other_commands_end_themselves_on_sigterm(tmp_path):
    os.mkfifo(audio := tmp_path / "talk.wav")
    command = [*COMMAND, "transcribe", "--model=demo", "--stream", audio]
    with subprocess.Popen(command) as process, audio.open("wb"):
        process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM
