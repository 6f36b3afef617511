"""Audio and servers for the tests."""

import asyncio
import io
import itertools
import os
import queue
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import psutil
import soundfile
from prometheus_client.parser import text_string_to_metric_families

from paraserve.api.gate import Gate
from paraserve.audio.files import read_samples
from paraserve.client import Client, Config, Credentials, LiveOptions, ParaserveError, RawFormat
from paraserve.limits import lease, reaper, wait
from paraserve.models.store.catalogue import CATALOGUE
from paraserve.models.store.folder import BUNDLED
from paraserve.process import run_loop
from paraserve.serving.server import running_server
from paraserve.settings import Limits, ServerOptions

RATE = 16_000
COMMAND = [sys.executable, "-m", "paraserve"]
CLIPS = BUNDLED / "clips"
EXPORTS = Path(__file__).parent / "exports"
TEXTS = {
    name.removesuffix(".flac"): text
    for line in (CLIPS / "transcripts.tsv").read_text(encoding="utf-8").splitlines()
    for name, text in [line.split("\t")]
}
OFFLINE_EXPORTS = ["funasr-layout", "timing-int8", "2024", "2024-timing", "2024-per-tensor"]
CTC_EXPORTS = ["sense-voice", "sense-voice-funasr", "wav2vec2"]
PARAKEETS = ["parakeet-tdt", "parakeet-ctc"]
STREAMING_EXPORTS = ["streaming", "2024-streaming"]


def model_path(name):
    return name if name.startswith("demo") else str(EXPORTS / name)


@cache
def clip(name):
    return read_samples(CLIPS / f"{name}.flac")


@cache
def all_speech():
    return np.concatenate([clip(name) for name in TEXTS])


def silence(seconds):
    return np.zeros(round(seconds * RATE), np.float32)


def hiss(seconds, level=0.01):
    return np.random.default_rng(0).normal(0, level, round(seconds * RATE)).astype(np.float32)


def chords(seconds):
    """Music that never pauses: a new chord four times a second."""
    rng, time = np.random.default_rng(0), np.arange(RATE // 4) / RATE
    pitches = 200 * 2 ** rng.uniform(0, 2, (round(4 * seconds), 3, 1))
    return (np.sin(2 * np.pi * pitches * time).sum(axis=1).ravel() * 0.02).astype(np.float32)


def with_pauses(names, seconds=1.0):
    return np.concatenate([part for name in names for part in (clip(name), silence(seconds))])


def pcm(samples):
    return np.rint(samples * 32768).clip(-32768, 32767).astype("<i2").tobytes()


def encoded(samples, rate=RATE, format="WAV", subtype=None):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype, format=format)
    return file.getvalue()


def packets(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


def finals(client, sent, model="", *, raw=RawFormat(), **options):
    updates = client.stream(sent, Config(model, raw, word_times=True), LiveOptions(**options))
    return [update for update in updates if update.is_final]


@dataclass
class Server:
    address: str
    http: str
    client: Client
    stop: object = None
    lost: object = None
    key: str = ""
    gate: Gate | None = None
    """Only for a server in this process, like `loop`."""
    loop: asyncio.AbstractEventLoop | None = None

    def on_its_loop(self, function, *arguments):
        async def call():
            return function(*arguments)

        return asyncio.run_coroutine_threadsafe(call(), self.loop).result(60)

    def leases(self):
        return self.on_its_loop(list, self.gate.service.limiter.leases)

    def wait_for_reads(self, count):
        """Until that many calls have dealt with what they have read, and wait for more."""
        eventually(lambda: sum(each.reading.is_waiting for each in self.leases()) == count)

    def wait_for_a_sweep(self):
        before = self.metric("paraserve_loop_lag_seconds_count")
        eventually(lambda: self.metric("paraserve_loop_lag_seconds_count") > before + 1)

    def get(self, path):
        headers = {"Authorization": f"Bearer {self.key}"}
        request = urllib.request.Request(f"http://{self.http}{path}", headers=headers)
        with urllib.request.urlopen(request) as response:
            return response.read().decode()

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.get("/metrics"))
        samples = (sample for family in families for sample in family.samples)
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    @contextmanager
    def mean_batch_size(self, model):
        """Yields a list that holds the mean once the block has ended."""

        def read():
            names = ("paraserve_batch_size_sum", "paraserve_batch_size_count")
            return np.array([self.metric(name, model=model) for name in names])

        before, mean = read(), []
        yield mean
        items, batches = read() - before
        mean.append(items / batches)


@contextmanager
def serve(models, options, credentials=Credentials(), **server_options):
    """A real server on a loop of its own. Its limit on streams does not depend on this machine."""
    server_options.setdefault("limits", Limits(streams=options.max_streams))
    started, stop, inside = queue.Queue(), threading.Event(), {}

    async def main():
        settings = ServerOptions(
            **{"port": 0, "http_port": 0, "catalogue_names": [*CATALOGUE]} | server_options
        )
        try:
            async with running_server(models, options, settings) as addresses:
                inside.update(gate=addresses.replace_keys.__self__, loop=asyncio.get_running_loop())
                started.put(addresses)
                await asyncio.to_thread(stop.wait)
        except Exception as error:
            started.put(error)

    thread = threading.Thread(target=run_loop, args=(main(),))
    thread.start()
    try:
        if isinstance(addresses := started.get(), Exception):
            raise addresses
        with Client(addresses.grpc, credentials) as client:
            yield Server(addresses.grpc, addresses.http, client, stop.set, addresses.lost, **inside)
    finally:
        stop.set()
        thread.join()


@cache
def single_words():
    """Each word's samples, with no silence at either end."""
    folder = Path(__file__).parent / "audio"
    rows = [line.split("\t") for line in (folder / "words.tsv").read_text("utf-8").splitlines()]
    ends = np.cumsum([int(length) for _, length in rows])
    takes = np.split(read_samples(folder / "words.flac"), ends[:-1])
    return dict(zip((word for word, _ in rows), takes, strict=True))


def spliced(seed, count, gaps):
    """Random words with gaps drawn from `gaps`: the samples, the words, and their true starts."""
    rng, takes = np.random.default_rng(seed), single_words()
    words, parts, starts = rng.choice(list(takes), count).tolist(), [], []
    for word in words:
        parts.append(silence(rng.choice(gaps)))
        starts.append(sum(map(len, parts)) / RATE)
        parts.append(takes[word])
    return np.concatenate([*parts, silence(0.3)]), words, starts


def words_of(segments):
    return [word for segment in segments for word in segment.words]


def share_on_time(heard, words, starts):
    """The share of spoken words that were heard, and start within 150 ms of the truth."""
    return np.mean(
        [
            any(each.text == word and abs(each.start_seconds - start) <= 0.15 for each in heard)
            for word, start in zip(words, starts, strict=True)
        ]
    )


def paraserve(*arguments, stdin=b"", **environment):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        env=os.environ | environment,
        check=False,
    )
    assert b"Traceback" not in done.stderr
    return done.returncode, done.stdout.decode().splitlines(), done.stderr.decode()


def eventually(check):
    deadline = time.monotonic() + 60
    while True:
        try:
            if check():
                return
        except (OSError, ParaserveError):
            pass
        assert time.monotonic() < deadline
        time.sleep(0.1)


class OpenStream:
    """A live stream that stays open until `end`."""

    def __init__(self, client, *sent, config=Config(raw=RawFormat())):
        self._outgoing = queue.Queue()
        self.send = self._outgoing.put
        self.updates = client.stream(itertools.chain(sent, iter(self._outgoing.get, None)), config)

    def end(self):
        self.send(None)
        return [each.segment.text for each in self.updates if each.is_final]

    def __enter__(self):
        try:
            next(self.updates)
        except BaseException:
            self.send(None)
            raise
        return self

    def __exit__(self, *_):
        self.send(None)
        self.updates.close()


@contextmanager
def stopped_clock():
    """For the limits, time passes only by `advance(seconds)` on what this yields."""
    clock = SimpleNamespace(now=time.monotonic())
    clock.monotonic = lambda: clock.now
    clock.advance = lambda seconds: setattr(clock, "now", clock.now + seconds)
    with ExitStack() as stack:
        for module in (lease, reaper, wait):
            stack.enter_context(mock.patch.object(module, "time", clock))
        yield clock


@contextmanager
def held_model(model_class):
    """The model waits until the event that this yields is set. `runs` lists its batches' sizes."""
    go, real_run = threading.Event(), model_class.run
    go.runs = []

    def run(model, batch, *rest):
        go.runs.append(len(batch))
        go.wait(60)
        return real_run(model, batch, *rest)

    with mock.patch.object(model_class, "run", run):
        try:
            yield go
        finally:
            go.set()


@contextmanager
def serve_apart(ports, *arguments):
    """A server in a process of its own."""
    models = "--model=demo", "--model=demo-streaming"
    command = [
        *COMMAND,
        "serve",
        *models,
        f"--port={ports[0]}",
        f"--http-port={ports[1]}",
        *arguments,
    ]
    server = Server(*(f"127.0.0.1:{port}" for port in ports), None)
    with subprocess.Popen(command) as process:
        try:
            eventually(lambda: process.poll() is not None or server.get("/readyz"))
            yield server, psutil.Process(process.pid)
        finally:
            process.terminate()


def unused_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]
