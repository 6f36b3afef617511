"""Starts a server with the toy models, sends it a recording and then a live stream, and stops."""

import socket
import subprocess
import sys
import time
from importlib.resources import files

from paraserve.client import Client, ParaserveError

CLIPS = files("paraserve") / "bundled" / "clips"
START_SECONDS = 120


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until_ready(address: str, server: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        try:
            with Client(address) as client:
                client.models()
            return
        except ParaserveError:
            time.sleep(0.1)
    raise SystemExit("The server did not start.")


def main() -> None:
    port = free_port()
    address, paraserve = f"127.0.0.1:{port}", [sys.executable, "-m", "paraserve"]
    models = ["--model", "demo", "--model", "demo-streaming", "--model", "demo-punct"]
    with subprocess.Popen(
        [*paraserve, "serve", *models, f"--port={port}", "--http-port=0", "--log-format=text"]
    ) as server:
        try:
            wait_until_ready(address, server)
            with Client(address) as client:
                print("\nA recording, over gRPC:")
                print(client.recognize(str(CLIPS / "beijing.flac")).text)
            print("\nA live stream, at the pace of speech:", flush=True)
            live = ["transcribe", "--server", address, "--stream", "--realtime", "--punctuation"]
            subprocess.run([*paraserve, *live, str(CLIPS / "mixed.flac")], check=True)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
