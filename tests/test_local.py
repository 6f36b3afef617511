"""The client that needs no server."""

import io
import itertools
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soxr

from paraserve.client import Config, Finalise, ParaserveError, RawFormat
from paraserve.local import LocalClient
from paraserve.models.paraformer.offline import OfflineParaformer
from support import CLIPS, RATE, TEXTS, clip, finals, held_model, packets, pcm, with_pauses

FILE = CLIPS / "tuhao.flac"


@pytest.fixture(scope="module")
def local(options):
    models = "demo", "demo-streaming", "demo-punct"
    with LocalClient(*models, device="cpu", cache_dir=options.cache_dir) as opened:
        yield opened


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
    assert not any(budget.used for budget in local._service.limiter.budgets)


def test_closing_ends_its_streams_and_threads(options):
    before = set(threading.enumerate())
    with LocalClient("demo", device="cpu", cache_dir=options.cache_dir) as local:
        stream = local.stream([pcm(with_pauses(["hello"] * 9))], Config(raw=RawFormat()))
        next(stream)
    with pytest.raises(ParaserveError, match="closed"):
        next(stream)
    assert set(threading.enumerate()) <= before
