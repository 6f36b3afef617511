"""The report that started the project: on CUDA, every other utterance came back empty."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from paraserve.settings import DeviceChoice
from support import CLIPS, TEXTS, encoded, serve, silence

REPORTED = {"beijing": "北京冬奥会刚刚申办成功", "tuhao": "除却土豪式的生意属性之外"}
ROUNDS = 200
FILES = {name: (CLIPS / f"{name}.flac").read_bytes() for name in TEXTS}


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def server(request, options):
    options = replace(options, device=DeviceChoice(request.param), threads=1, batch_size=16)
    with serve(["demo"], options) as running:
        assert running.client.models()[0].device == request.param
        yield running


def alternate(client, rounds):
    for _ in range(rounds):
        for name, text in REPORTED.items():
            assert client.recognize(FILES[name]).text == text


def test_alone(server):
    alternate(server.client, ROUNDS)


def test_among_concurrent_requests(server):
    """Half of the callers divide the rounds among them, and the others send other audio."""
    callers = 5  # Of each kind.
    others = [(FILES[name], text) for name, text in TEXTS.items()]
    others += [(encoded(silence(seconds)), "") for seconds in (0, 0.01, 3)]

    def disturb(first):
        for audio, text in itertools.cycle(others[first:] + others[:first]):
            assert server.client.recognize(audio).text == text
            if all(each.done() for each in alternations):
                return

    with server.mean_batch_size("demo") as mean, ThreadPoolExecutor(2 * callers) as pool:
        alternations = [
            pool.submit(alternate, server.client, ROUNDS // callers) for _ in range(callers)
        ]
        list(pool.map(disturb, range(0, 2 * callers, 2)))
        for each in alternations:
            each.result()
    assert mean[0] > 1
