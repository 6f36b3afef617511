"""The report that started the project: on CUDA, every other utterance came back empty."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from paraserve.settings import DeviceChoice
from support import CLIPS, TEXTS, encoded, serve, silence

REPORTED = {"beijing": "北京冬奥会刚刚申办成功", "tuhao": "除却土豪式的生意属性之外"}
FILES = {name: (CLIPS / f"{name}.flac").read_bytes() for name in TEXTS}


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def server(request, options):
    options = replace(options, device=DeviceChoice(request.param), threads=1, batch_size=16)
    with serve(["demo"], options) as running:
        assert running.client.models()[0].device == request.param
        yield running


def alternate(client):
    for _ in range(200):
        for name, text in REPORTED.items():
            assert client.recognize(FILES[name]).text == text


def test_alone(server):
    alternate(server.client)


def test_among_concurrent_requests(server):
    others = [(FILES[name], text) for name, text in TEXTS.items()]
    others += [(encoded(silence(seconds)), "") for seconds in (0, 0.01, 3)]

    def disturb(first):
        count = first
        while not alternation.done():
            audio, text = others[(count := count + 1) % len(others)]
            assert server.client.recognize(audio).text == text

    with server.mean_batch_size("demo") as mean, ThreadPoolExecutor(9) as pool:
        alternation = pool.submit(alternate, server.client)
        list(pool.map(disturb, range(8)))
        alternation.result()
    assert mean[0] > 1
