"""Starts a server with the toy models, sends it recordings and then a live stream, and stops."""

import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from importlib.resources import files

import soundfile

from paraserve.client import Client, Config, ParaserveError, RawFormat

CLIPS = files("paraserve") / "bundled" / "clips"
START_SECONDS = 120


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_ready(client: Client, server: subprocess.Popen[bytes]) -> bool:
    deadline = time.monotonic() + START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(ParaserveError):
            return bool(client.models())
        time.sleep(0.1)
    return False


def at_the_pace_of_speech(name: str) -> Iterator[bytes]:
    for block in soundfile.blocks(CLIPS / name, RawFormat.sample_rate // 10, dtype="int16"):
        time.sleep(0.1)
        yield block.tobytes()


def show(client: Client) -> None:
    lines = (CLIPS / "transcripts.tsv").read_text("utf-8").splitlines()
    said = dict(line.split("\t") for line in lines)
    for name in ("beijing.flac", "dollars.flac"):
        print(f"\nA recording, over gRPC\n  said     {said[name]}")
        print(f"  heard    {client.recognize(CLIPS / name).text}")
    print(f"\nA live stream, with punctuation\n  said     {said['mixed.flac']}", flush=True)
    config = Config(raw=RawFormat(), punctuation=True)
    for update in client.stream(at_the_pace_of_speech("mixed.flac"), config):
        print(f"  {'final' if update.is_final else 'interim':8} {update.segment.text}", flush=True)


def main() -> None:
    port, models = free_port(), ("--model=demo", "--model=demo-streaming", "--model=demo-punct")
    serve = [sys.executable, "-m", "paraserve", "serve", f"--port={port}", "--http-port=0"]
    print("Starting a server with the toy models.", flush=True)
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen([*serve, *models, "--log-format=text"], stderr=log) as server,
        Client(f"127.0.0.1:{port}") as client,
    ):
        try:
            if not is_ready(client, server):
                log.seek(0)
                raise SystemExit(f"{log.read()}The server did not start.")
            show(client)
        finally:
            server.terminate()
    print("\nFor real speech: .venv/bin/paraserve transcribe --model parakeet FILE")


if __name__ == "__main__":
    main()
