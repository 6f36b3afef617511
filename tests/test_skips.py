"""Speech that a transducer skips is decoded again. The toy stands in for one that skips."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from paraserve.client import Config
from paraserve.messages.jobs import Tokens
from paraserve.models import loading
from paraserve.models.paraformer.offline import OfflineParaformer
from support import RATE, TEXTS, chords, clip, encoded, serve, silence, words_of


@pytest.fixture(scope="module")
def client(options):
    real_load = loading.load_model

    def load(*arguments):
        loaded = real_load(*arguments)
        return replace(loaded, description=replace(loaded.description, transducer=True))

    with (
        mock.patch.object(loading, "load_model", load),
        serve(["demo"], replace(options, vad="level")) as server,
    ):
        yield server.client


def recognize(client, samples, *alterations, hear=None):
    """Each alteration changes the model's result in one run. Also gives the audio of every run."""
    real_run, runs = OfflineParaformer.run, []

    def run(model, batch):
        (tokens,) = (
            [hear(batch[0].samples)]
            if hear
            else real_run(model, [replace(batch[0], word_times=True)])
        )
        tokens, _ = tokens.split(len(tokens.ids))  # CIF also marks a token that it only began.
        runs.append(batch[0].samples)
        return [alterations[len(runs) - 1](tokens) if len(runs) <= len(alterations) else tokens]

    with mock.patch.object(OfflineParaformer, "run", run):
        return client.recognize(encoded(samples), Config(word_times=True)), runs


def skipping(start, end):
    return lambda tokens: Tokens.join([tokens.split(start)[0], tokens.split(end)[1]])


def beeps_heard(samples):
    """A model that finds each beep, and tells its token from its pitch."""
    loud = np.abs(samples[: len(samples) // 160 * 160]).reshape(-1, 160).max(axis=1) > 0.2
    spans = np.flatnonzero(np.diff(loud, prepend=False, append=False)).reshape(-1, 2) * 160
    hertz = [np.abs(np.fft.rfft(samples[start:end], RATE)).argmax() for start, end in spans]
    ids = np.tile(np.rint(np.array(hertz) / 50).astype(int)[:, None], 4)
    marks = np.stack([spans[:, 0], spans.mean(axis=1), spans[:, 1]], axis=1).ravel() / RATE
    return Tokens(ids, np.zeros(ids.shape, np.float32), marks)


@pytest.mark.parametrize(("start", "end"), [(0, 4), (4, 8), (8, 12)])
def test_skipped_words_come_back_in_their_place(client, start, end):
    time = np.arange(RATE * 3 // 10) / RATE
    beeps = (np.sin(2 * np.pi * 50 * token * time) / 2 for token in range(10, 22))
    samples = np.concatenate([part for beep in beeps for part in (silence(0.2), beep)])
    expected, runs = recognize(client, samples, hear=beeps_heard)
    assert (len(words_of(expected.segments)), len(runs)) == (12, 1)
    mended, runs = recognize(client, samples, skipping(start, end), hear=beeps_heard)
    assert (mended, len(runs)) == (expected, 2)


def test_an_empty_result_is_tried_in_other_ways_and_always_the_same_ones(client):
    nothing = skipping(0, 99)
    first, second = (recognize(client, clip("tuhao"), nothing, nothing) for _ in range(2))
    assert first[0].text == TEXTS["tuhao"]
    assert len({len(samples) for samples in first[1]}) == 3
    assert all(map(np.array_equal, first[1], second[1]))


def test_no_attempt_is_longer_than_the_model_takes(client):
    _, runs = recognize(client, chords(29.5), *[skipping(0, 999)] * 6)
    assert 29.5 < max(map(len, runs)) / RATE <= 30
