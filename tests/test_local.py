"""The client that needs no server."""

import io
import itertools
import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import soxr

from paraserve.client import Config, Finalise, ParaserveError, RawFormat
from paraserve.errors import UnavailableError
from paraserve.local import LocalClient
from paraserve.models.paraformer.offline import OfflineParaformer
from paraserve.recognition.service import Service
from support import (
    CLIPS,
    RATE,
    TEXTS,
    clip,
    eventually,
    finals,
    held_model,
    packets,
    pcm,
    with_pauses,
)

FILE = CLIPS / "tuhao.flac"


@pytest.fixture(scope="module")
def local(options):
    models = "demo", "demo-streaming", "demo-punct"
    with LocalClient(*models, device="cpu", cache_dir=options.cache_dir) as opened:
        yield opened


def holds_nothing(local):
    return not any(budget.used for budget in local._service.limiter.budgets)


def begun_stream(local):
    stream = local.stream(itertools.repeat(pcm(clip("hello"))), Config(raw=RawFormat()))
    next(stream)
    return stream


def run_script(code):
    """Runs `code` as a program that has this file's names, and gives the words that it prints."""
    command = [sys.executable, "-c", f"from test_local import *\n{textwrap.dedent(code)}"]
    done = subprocess.run(
        command, cwd=Path(__file__).parent, capture_output=True, text=True, timeout=120, check=False
    )
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
    return done.stdout.split()


def test_every_method_gives_what_a_server_gives(local, client):
    config = Config(word_times=True, punctuation=True)
    sent = [*packets(pcm(with_pauses(["hello", "beijing"])), 3200), Finalise()]
    assert local.models() == client.models()
    assert local.recognize(FILE, config) == client.recognize(FILE, config)
    assert [*local.recognize_with_progress(FILE)] == [*client.recognize_with_progress(FILE)]
    assert finals(local, sent) == finals(client, sent)


def test_paths_bytes_files_pipes_and_arrays(local):
    reader, writer = os.pipe()
    threading.Thread(target=lambda: (os.write(writer, FILE.read_bytes()), os.close(writer))).start()
    with open(reader, "rb") as pipe:
        for audio in (str(FILE), FILE.read_bytes(), io.BytesIO(FILE.read_bytes()), pipe):
            assert local.recognize(audio).text == TEXTS["tuhao"]
    stereo = soxr.resample(np.outer(clip("tuhao"), [0, 1]), RATE, 44_100)
    integers = np.frombuffer(pcm(clip("tuhao")), np.int16)
    for array, rate in ((clip("tuhao"), RATE), (integers, RATE), (stereo, 44_100)):
        assert local.recognize(array, sample_rate=rate).text == TEXTS["tuhao"]
    apart = local.recognize(stereo, Config(separate_channels=True), sample_rate=44_100)
    assert apart.channel_texts == ("", TEXTS["tuhao"])


@pytest.mark.parametrize(
    ("audio", "rate", "message"),
    [
        (np.zeros(RATE), None, "needs its sample_rate"),
        (np.zeros(RATE, np.int32), RATE, "int32"),
        (np.zeros((2, RATE)), RATE, "16000 channels"),
        (np.full(RATE, 9000.0), RATE, "Divide them"),
        (b"not audio" * 9, None, "cannot be decoded"),
        (b"", RATE, "for arrays"),
    ],
)
def test_bad_audio_names_the_cause(local, audio, rate, message):
    with pytest.raises(ParaserveError, match=message):
        local.recognize(audio, sample_rate=rate)


def test_threads_share_it_and_calls_that_end_early_hold_nothing(local):
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(local.recognize, [CLIPS / f"{name}.flac" for name in TEXTS])
        assert [each.text for each in results] == [*TEXTS.values()]
    with held_model(OfflineParaformer), pytest.raises(ParaserveError) as failure:
        local.recognize(FILE, timeout=0.2)
    assert failure.value.status == "DEADLINE_EXCEEDED"
    endless = local.stream(itertools.repeat(pcm(clip("hello"))), Config(raw=RawFormat()))
    next(endless)
    endless.close()
    eventually(lambda: holds_nothing(local))


def test_closing_ends_its_streams_and_threads(options):
    before = set(threading.enumerate())
    with LocalClient("demo", device="cpu", cache_dir=options.cache_dir) as local:
        stream = local.stream([pcm(with_pauses(["hello"] * 9))], Config(raw=RawFormat()))
        next(stream)
    with pytest.raises(ParaserveError, match="closed"):
        next(stream)
    eventually(lambda: set(threading.enumerate()) <= before)


def test_the_collector_may_free_an_unfinished_stream_on_the_clients_own_thread(local):
    open_call = Service.open_call
    unfinished = [begun_stream(local)]

    def collect_first(*arguments):
        unfinished.clear()  # Its last reference goes on this thread, as in a collection.
        return open_call(*arguments)

    with mock.patch.object(Service, "open_call", collect_first):
        assert local.recognize(FILE).text == TEXTS["tuhao"]
    assert not unfinished
    eventually(lambda: holds_nothing(local))


def test_a_program_can_end_with_an_unfinished_stream():
    script = "stream = begun_stream(LocalClient('demo', device='cpu')); print('end')"
    assert run_script(script) == ["end"]


def test_the_engine_stops_before_the_interpreter_does_while_a_daemon_thread_calls():
    script = """
        import atexit
        # Handlers run in reverse, so this one runs after the client's.
        atexit.register(lambda: print(*{"model"} & {t.name for t in threading.enumerate()}, "end"))
        local = LocalClient("demo", device="cpu")
        busy = threading.Event()
        def keep_calling():
            while local.recognize(FILE):
                busy.set()
        threading.Thread(target=keep_calling, daemon=True).start()
        busy.wait()
    """
    assert run_script(script) == ["end"]


def test_calls_that_closing_interrupts_are_told_so(options):
    local = LocalClient("demo", device="cpu", cache_dir=options.cache_dir)
    with ThreadPoolExecutor() as pool, held_model(OfflineParaformer) as go:
        call = pool.submit(local.recognize, FILE)
        eventually(lambda: go.runs)
        closings = [pool.submit(local.close) for _ in range(2)]
        with pytest.raises(UnavailableError, match="closed"):
            call.result(60)
    assert [closing.result() for closing in closings] == [None, None]


def test_a_source_of_packets_that_exits_fails_its_stream(local, client):
    def source():
        yield pcm(clip("hello"))
        sys.exit()

    for each in (local, client):
        with pytest.raises(RuntimeError, match="SystemExit"):
            finals(each, source())


def test_the_cache_is_where_the_variable_says(monkeypatch, tmp_path):
    monkeypatch.setenv("PARASERVE_CACHE_DIR", str(tmp_path))
    with mock.patch("paraserve.local.open_service") as open_service:
        LocalClient().close()
        LocalClient(cache_dir="given").close()
    folders = [call.args[1].cache_dir for call in open_service.call_args_list]
    assert folders == [tmp_path, Path("given")]


def test_closing_ends_unfinished_generators_without_errors(options, caplog):
    with LocalClient("demo", device="cpu", cache_dir=options.cache_dir) as local:
        unfinished = [local.recognize_with_progress(FILE) for _ in range(8)]
        unfinished.append(begun_stream(local))
        for generator in unfinished:
            next(generator)
    assert [each.message for each in caplog.records if each.name == "asyncio"] == []
    assert holds_nothing(local)
