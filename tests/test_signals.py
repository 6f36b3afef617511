"""`serve` ends itself on a signal. As a container's first process, nothing else would."""

import os
import shutil
import signal
import subprocess
from contextlib import contextmanager

import pytest

from paraserve.client import Client
from paraserve.models.store.folder import BUNDLED
from support import COMMAND, OpenStream, clip, pcm

pytestmark = pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])


@contextmanager
def started(*arguments):
    command = [*COMMAND, "serve", "--http-port=0", *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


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
