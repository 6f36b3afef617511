"""A server in its own process, a description of the machine, and the targets of a run."""

import socket
import subprocess
import sys
import threading
import time
import urllib.request
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
from prometheus_client.parser import text_string_to_metric_families

from paraserve.cli.console import print_table
from paraserve.client import Client
from paraserve.process import usable_cores
from paraserve.tools.load.display import table
from paraserve.tools.load.report import Report

_START_SECONDS = 600


@dataclass(frozen=True)
class Server:
    address: str
    http: str
    process: psutil.Process
    start_seconds: float

    def resident_megabytes(self) -> float:
        return sum(each.memory_info().rss for each in self.processes()) / 1e6

    def own_megabytes(self) -> float:
        """PSS, which counts a shared page once. The weights are mapped twice."""
        return sum(each.memory_full_info().pss for each in self.processes()) / 1e6

    @contextmanager
    def watch(self) -> Iterator[list[str]]:
        """Afterwards the list holds a line on the batches and each process's share of a core."""

        def read() -> np.ndarray:
            batches = (self.metric(f"paraserve_batch_size_{part}") for part in ("count", "sum"))
            running = self.metric("paraserve_stage_seconds_sum", stage="inference")
            cpu = (sum(each.cpu_times()[:2]) for each in self.processes())
            return np.array([time.monotonic(), *batches, running, *cpu])

        lines: list[str] = []
        before = read()
        yield lines
        seconds, batches, items, running, *cpu = read() - before
        shares = " ".join(f"{each / seconds:.2f}" for each in cpu if each > 0.01 * seconds)
        lines.append(
            f"batches of {items / batches:.0f} in {1000 * running / batches:.0f} ms; cores {shares}"
        )

    def metric(self, name: str, **labels: str) -> float:
        with urllib.request.urlopen(f"{self.http}/metrics") as response:
            families = text_string_to_metric_families(response.read().decode())
        samples = (sample for family in families for sample in family.samples)
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    def processes(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]


@contextmanager
def serve(*arguments: object) -> Iterator[Server]:
    port, http_port = free_ports(2)
    command = [
        sys.executable,
        "-m",
        "paraserve",
        "serve",
        f"--port={port}",
        f"--http-port={http_port}",
    ]
    http = f"http://127.0.0.1:{http_port}"
    started = time.monotonic()
    with subprocess.Popen([*command, *map(str, arguments)], stderr=subprocess.PIPE) as process:
        threading.Thread(target=_relay, args=(process.stderr,), daemon=True).start()
        try:
            while not _is_ready(http):
                if process.poll() is not None or time.monotonic() - started > _START_SECONDS:
                    raise SystemExit("The server did not start.")
                time.sleep(0.05)
            seconds = time.monotonic() - started
            yield Server(f"127.0.0.1:{port}", http, psutil.Process(process.pid), seconds)
        finally:
            process.terminate()


@contextmanager
def serve_with_client(*arguments: object) -> Iterator[tuple[Server, Client]]:
    with serve(*arguments) as server, Client(server.address) as client:
        yield server, client


def model_options(folder: Path, *names: str) -> list[str]:
    return [f"--model={folder / name}" for name in names]


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        taken = (stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count))
        return [each.getsockname()[1] for each in taken]


def describe_machine() -> str:
    fields = dict(
        map(str.strip, line.split(":", 1))
        for line in Path("/proc/cpuinfo").read_text().splitlines()
        if ":" in line
    )
    wanted = ("avx2", "avx512_vnni", "avx_vnni", "amx_int8")
    flags = [flag for flag in wanted if flag in fields.get("flags", "").split()]
    return f"{usable_cores()} cores of {fields.get('model name')} ({', '.join(flags)})"


def print_reports(reports: Sequence[Report]) -> None:
    print_table(table(reports))
    if any(report.tester_was_the_limit for report in reports):
        print("The load tester was at its own limit.")


class Targets:
    """Prints each figure against its target, and fails the run at the end if any was missed."""

    def __init__(self) -> None:
        self._missed = False

    def at_least(self, name: str, value: float, target: float) -> None:
        self._record(f"{name}: {value:.4g}, target at least {target:g}", value >= target)

    def at_most(self, name: str, value: float, target: float) -> None:
        self._record(f"{name}: {value:.4g}, target at most {target:g}", value <= target)

    def finish(self) -> None:
        raise SystemExit(self._missed)

    def _record(self, line: str, met: bool) -> None:
        self._missed |= not met
        print(f"{'met   ' if met else 'MISSED'} {line}", flush=True)


def _relay(log: Iterable[bytes]) -> None:
    """All but the line that each call leaves."""
    with suppress(ValueError):
        for line in log:
            if b'"INFO", "message": "Call"' not in line:
                sys.stderr.buffer.write(line)
                sys.stderr.flush()


def _is_ready(http: str) -> bool:
    with suppress(OSError), urllib.request.urlopen(f"{http}/readyz"):
        return True
    return False
