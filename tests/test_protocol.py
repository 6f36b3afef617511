"""Seeded property tests of the stream protocol."""

import contextlib

import grpc
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from paraserve.client import Finalise
from paraserve.v1 import speech_pb2 as pb
from paraserve.v1.speech_pb2_grpc import SpeechStub
from support import (
    CLIPS,
    RATE,
    TEXTS,
    clip,
    encoded,
    eventually,
    finals,
    hiss,
    pcm,
    silence,
    words_of,
)

SOUNDS = st.one_of(
    st.builds(
        lambda name, end: clip(name)[:end], st.sampled_from(sorted(TEXTS)), st.integers(0, 3 * RATE)
    ),
    st.builds(silence, st.floats(0, 1.5)),
    st.builds(hiss, st.floats(0, 1)),
)
# Stretches of audio, with a Finalise between each two.
TURNS = st.lists(
    st.lists(SOUNDS, min_size=1, max_size=3).map(np.concatenate), min_size=1, max_size=3
)


def send(turns, cut):
    parts = [part for turn in turns for part in (*cut(pcm(turn)), Finalise())]
    return parts[:-1]


@pytest.mark.parametrize("model", ["demo", "demo-streaming"])
@settings(max_examples=40)
@given(TURNS, st.randoms(use_true_random=False), st.integers(100, 2000), st.integers(1000, 5000))
def test_finals_follow_from_the_audio_alone(client, model, turns, rng, pause_ms, longest_ms):
    def at_random(data):
        edges = sorted(rng.randint(0, len(data)) for _ in range(rng.randint(0, 20)))
        return [data[start:end] for start, end in zip([0, *edges], [*edges, None], strict=True)]

    options = {"end_silence_ms": pause_ms, "max_sentence_ms": longest_ms}
    results = finals(
        client, send(turns, lambda data: [data]), model, interim_results=False, **options
    )
    assert finals(client, send(turns, at_random), model, **options) == results

    ends, clock = (
        np.cumsum([len(turn) for turn in turns]) / RATE,
        [each.processed_seconds for each in results],
    )
    assert clock == sorted(clock)
    assert all(any(abs(end - at) < 0.002 for at in clock) for end in ends[:-1])
    times = [
        t for w in words_of(u.segment for u in results) for t in (w.start_seconds, w.end_seconds)
    ]
    assert times == sorted(times)
    assert all(0 <= time <= ends[-1] + 0.001 for time in times)


CONFIGS = st.fixed_dictionaries(
    {},
    optional={
        "config": st.fixed_dictionaries(
            {},
            optional={
                "model": st.sampled_from(["demo-streaming", "demo", "other"]),
                "separate_channels": st.booleans(),
                "raw": st.fixed_dictionaries(
                    {
                        "encoding": st.integers(0, 5),
                        "sample_rate_hertz": st.sampled_from([0, 8000, 16_000, 44_100, 2**32 - 1]),
                        "channels": st.integers(0, 3),
                    }
                ),
            },
        ),
        "end_silence_ms": st.integers(0, 700),
    },
)
FILES = [encoded(clip("hello"), format=each) for each in ("WAV", "FLAC", "OGG", "MP3")]
SCRAPS = st.builds(
    lambda file, start, size, noise: file[:start] + noise + file[start : start + size],
    st.sampled_from(FILES),
    st.integers(0, 200),
    st.integers(0, 30_000),
    st.binary(max_size=3),
)
MESSAGES = st.one_of(
    *[st.fixed_dictionaries({"audio": st.one_of(SCRAPS, st.binary())})] * 4,
    st.just({"finalize": {}}),
    st.sampled_from([{}, {"config": {}}]),
)


@settings(max_examples=200)
@given(CONFIGS, st.lists(MESSAGES, max_size=5))
def test_any_messages_end_in_a_clear_status(server, config, messages):
    requests = (pb.StreamingRecognizeRequest(**each) for each in [{"config": config}, *messages])
    with grpc.insecure_channel(server.address) as channel:
        call = SpeechStub(channel).StreamingRecognize(requests, timeout=30)
        with contextlib.suppress(grpc.RpcError):
            list(call)
        assert call.code().name in {"OK", "INVALID_ARGUMENT", "NOT_FOUND"}, call.details()
    eventually(lambda: server.metric("paraserve_active") == 0)
    assert server.client.recognize(CLIPS / "hello.flac").text == TEXTS["hello"]
