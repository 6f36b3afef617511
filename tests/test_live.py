"""Live streams, through gRPC."""

import asyncio
import contextlib
import itertools
import math
import queue
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import grpc
import numpy as np
import pytest
import soxr

from paraserve.client import (
    AsyncClient,
    Config,
    Encoding,
    Finalise,
    LiveOptions,
    ParaserveError,
    RawFormat,
)
from paraserve.limits import reaper
from paraserve.models.paraformer.offline import OfflineParaformer
from paraserve.models.paraformer.streaming_step import StreamingParaformer
from paraserve.recognition.live import track
from paraserve.settings import DeviceChoice, Limits
from paraserve.v1 import speech_pb2 as pb
from paraserve.v1.speech_pb2_grpc import SpeechStub
from support import (
    RATE,
    TEXTS,
    all_speech,
    chords,
    clip,
    encoded,
    eventually,
    finals,
    held_model,
    hiss,
    packets,
    pcm,
    serve,
    share_on_time,
    silence,
    single_words,
    spliced,
    with_pauses,
    words_of,
)

NAMES = ["beijing", "hello", "digits-zh"]
RAW = RawFormat()
MODES = pytest.mark.parametrize("model", ["demo", "demo-streaming"], ids=["two-pass", "one-pass"])


def texts(updates):
    return [update.segment.text for update in updates]


def awaiting_interims(client, data, config, stops):
    """Gives all updates. At each of `stops`, in seconds, the audio waits for the next interim."""
    outgoing, sent, heard = queue.Queue(), 0, []
    updates = client.stream(iter(outgoing.get, None), config)
    for seconds in stops:
        end = 2 * round(seconds * RATE)
        outgoing.put(data[sent:end])
        sent = end
        heard.append(next(updates))
    for packet in [*packets(data[sent:], 3200), None]:
        outgoing.put(packet)
    return [*heard, *updates]


@pytest.fixture(scope="module")
def offline_only(options):
    with serve(["demo"], replace(options, threads=1)) as running:
        yield running


@MODES
def test_each_sentence_gets_one_final_with_its_times(client, model):
    results = finals(client, [pcm(with_pauses(NAMES))], model)
    assert texts(results) == [TEXTS[name] for name in NAMES]
    start = 0
    for name, final in zip(NAMES, results, strict=True):
        end = start + len(clip(name)) / RATE  # Clips have 0.25 s of silence at each end.
        assert final.segment.start_seconds == pytest.approx(start + 0.25, abs=0.15)
        assert final.segment.end_seconds == pytest.approx(end - 0.25, abs=0.15)
        assert final.processed_seconds == pytest.approx(end - 0.25 + 0.6, abs=0.15)
        start = end + 1


@MODES
@pytest.mark.parametrize("endpoints", [{}, {"max_sentence_ms": 2000, "end_silence_ms": 200}])
def test_packet_sizes_change_nothing(client, model, endpoints):
    data, rng = pcm(with_pauses(NAMES)), random.Random(0)
    expected = finals(client, [data], model, **endpoints)
    cuts = sorted(rng.sample(range(len(data)), 300))
    uneven = [data[start:end] for start, end in itertools.pairwise([0, *cuts, len(data)])]
    for sent in (packets(data, 333), packets(data, 3200), packets(data, 50_001), [b"", *uneven]):
        assert finals(client, sent, model, **endpoints) == expected


@MODES
def test_a_wav_file_sent_a_byte_at_a_time_equals_the_whole(client, model):
    samples = np.concatenate([single_words()["三"], silence(0.8), single_words()["五"]])
    wav = encoded(soxr.resample(samples, RATE, 8000), 8000, subtype="ULAW")
    expected = finals(client, [wav], model, raw=None)
    assert texts(expected) == ["三", "五"]
    assert finals(client, packets(wav, 1), model, raw=None) == expected


@MODES
def test_interims_grow_and_finals_stay_the_same(client, model):
    data = pcm(with_pauses(["beijing", "tuhao"]))
    updates = awaiting_interims(client, data, Config(model, RAW, word_times=True), [1.3, 1.9])
    assert [each for each in updates if each.is_final] == finals(client, [data], model)
    first = texts(itertools.takewhile(lambda update: not update.is_final, updates))
    assert len(set(first)) >= 2
    assert all(TEXTS["beijing"].startswith(text) for text in first)
    processed = [update.processed_seconds for update in updates]
    assert processed == sorted(processed)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_fifty_streams_that_join_stall_and_vanish_equal_their_solo_runs(options, device):
    names = list(TEXTS)
    sounds = [pcm(with_pauses([name, other], 0.7)) for name, other in itertools.pairwise(names)]
    options = replace(options, device=DeviceChoice(device), threads=1, batch_size=16)

    async def speak(client, number, model):
        rng, data = random.Random(number), sounds[number % len(sounds)]

        async def audio():
            for index, packet in enumerate(packets(data, rng.choice([6_400, 19_200, 64_000]))):
                await asyncio.sleep(0.3 if rng.random() < 0.03 else 0)
                if number % 7 == 0 and index == 2:
                    raise ConnectionResetError
                yield packet

        await asyncio.sleep(rng.uniform(0, 0.1))
        with contextlib.suppress(ConnectionResetError):
            updates = client.stream(audio(), Config(model, RAW, word_times=True))
            return [update async for update in updates if update.is_final]

    async def crowd(address, model):
        async with AsyncClient(address) as client:
            return await asyncio.gather(*(speak(client, number, model) for number in range(58)))

    with serve(["demo", "demo-streaming"], options) as server:
        for model in ("demo-streaming", "demo"):
            solo = [finals(server.client, [data], model) for data in sounds]
            kind = OfflineParaformer if model == "demo" else StreamingParaformer
            with server.mean_batch_size(model) as mean, ThreadPoolExecutor() as pool:
                # However fast the device is, some work has to wait and share a batch.
                with held_model(kind):
                    running = pool.submit(asyncio.run, crowd(server.address, model))
                    eventually(lambda: server.metric("paraserve_queue_depth") >= 16)
                results = running.result()
            assert sum(result is None for result in results) == 9
            compare = texts if device == "cuda" else list  # There, batch size changes rounding.
            for number, result in enumerate(results):
                assert result is None or compare(result) == compare(solo[number % len(sounds)])
            assert mean[0] > 1
        eventually(lambda: server.metric("paraserve_active", kind="streams") == 0)


@MODES
def test_overload_changes_no_final(server, client, model):
    data, long_file = pcm(with_pauses(NAMES)), encoded(all_speech()[: 30 * RATE])
    expected = finals(client, [data], model)
    with ThreadPoolExecutor(40) as pool:
        with held_model(OfflineParaformer):
            files = [pool.submit(client.recognize, long_file) for _ in range(32)]
            eventually(lambda: server.metric("paraserve_queue_depth", priority="file") >= 16)
            streams = [pool.submit(finals, client, packets(data, 3200), model) for _ in range(8)]
            eventually(lambda: server.metric("paraserve_queue_depth", priority="live") >= 8)
        assert [stream.result() for stream in streams] == [expected] * 8
        assert len({file.result().text for file in files}) == 1


@MODES
def test_the_last_word_survives_wherever_in_a_chunk_the_audio_ends(client, model):
    words = single_words()
    speech = np.concatenate([words["三"], silence(0.1), words["八"], silence(0.1), words["万"]])
    for lead_ms in range(0, 610, 10):
        # A word in front moves the end, since leading silence is trimmed.
        samples = np.concatenate([words["四"], silence(lead_ms / 1000), speech])
        results = finals(client, [pcm(samples)], model, end_silence_ms=2000)
        assert texts(results) == ["四三八万"], lead_ms


@MODES
def test_real_repeats_stay_and_none_is_invented_at_a_chunk_edge(client, model):
    words = single_words()
    repeats = np.concatenate([words["一"], silence(0.08)] * 4 + [words["二"]])
    for lead_ms in range(0, 600, 30):
        samples = np.concatenate([words["九"], silence(0.05 + lead_ms / 1000), repeats])
        results = finals(client, [pcm(samples)], model, end_silence_ms=2000)
        assert texts(results) == ["九一一一一二"], lead_ms


@MODES
def test_finalise_applies_at_its_place_in_the_audio(client, model):
    one, two = (pcm(np.concatenate([silence(0.2), single_words()[word]])) for word in "五六")
    results = finals(client, [one, Finalise(), Finalise(), two], model)
    assert texts(results) == ["五", "", "六"]
    assert results[0].processed_seconds == len(one) / 2 / RATE
    assert (
        finals(client, [*packets(one, 77), Finalise(), Finalise(), *packets(two, 77)], model)
        == results
    )


@MODES
@pytest.mark.parametrize("size", [320, 3200])
def test_every_result_comes_as_soon_as_its_audio_has(client, model, size):
    """Small packets wait undecoded, but never the one that completes a chunk or a pause."""
    data = pcm(with_pauses(NAMES))
    # Floats are never held back.
    floats = packets((np.frombuffer(data, "<i2") / np.float32(32768)).tobytes(), 640)
    config = Config(model, RawFormat(Encoding.FLOAT32))
    expected = {each.processed_seconds for each in client.stream(floats, config)}
    assert len(expected) >= len(NAMES)

    outgoing, sent, processed = queue.Queue(), 0, 0
    updates = client.stream(iter(outgoing.get, None), replace(config, raw=RAW))
    for seconds in sorted(expected):
        # Pauses are judged every 100 ms.
        while sent < 3200 * math.ceil(10 * seconds - 1e-6):
            outgoing.put(data[sent : (sent := sent + size)])
        while processed < seconds:
            processed = next(updates).processed_seconds
    outgoing.put(None)


def test_finalise_is_answered_without_more_audio(client):
    outgoing = queue.Queue()
    updates = client.stream(iter(outgoing.get, None), Config(raw=RawFormat(sample_rate=48_000)))
    outgoing.put(pcm(soxr.resample(clip("tuhao")[:-3900], RATE, 48_000)))
    outgoing.put(Finalise())
    assert next(update for update in updates if update.is_final).segment.text == TEXTS["tuhao"]
    outgoing.put(None)
    assert list(updates) == []


@MODES
def test_the_silence_that_ends_a_sentence_can_be_set(client, model):
    data = pcm(with_pauses(["beijing", "tuhao"], 0.5))
    assert len(finals(client, [data], model, end_silence_ms=800)) == 2
    assert texts(finals(client, [data], model, end_silence_ms=1200)) == [
        TEXTS["beijing"] + TEXTS["tuhao"]
    ]


@MODES
def test_no_word_is_lost_or_doubled_when_sentences_are_cut_for_length(by_level, model):
    client = by_level.client
    samples, words, _ = spliced(1, 80, [0.06, 0.1, 0.15])
    segments = [
        each.segment for each in finals(client, [pcm(samples)], model, max_sentence_ms=4000)
    ]
    assert [word.text for word in words_of(segments)] == words
    assert max(each.end_seconds - each.start_seconds for each in segments) <= 4
    assert all(a.end_seconds <= b.start_seconds for a, b in itertools.pairwise(segments))


@MODES
def test_word_starts_are_within_150_ms(by_level, model):
    client = by_level.client
    samples, words, starts = spliced(2, 200, [0, 0.03, 0.1, 0.3, 1.0])
    heard = words_of(each.segment for each in finals(client, [pcm(samples)], model))
    assert share_on_time(heard, words, starts) >= 0.95


@MODES
def test_silence_and_steady_noise_give_nothing(client, model):
    hum = 0.1 * np.sin(np.arange(10 * RATE) * 2 * np.pi * 440 / RATE)
    for samples in (
        silence(0),
        silence(10),
        hiss(10),
        hiss(10, 0.2),
        hum,
        np.append(silence(2), hiss(8)),
    ):
        assert finals(client, [pcm(samples)], model) == []


@MODES
def test_a_soft_answer_after_a_pause_is_kept(client, model):
    samples = np.concatenate([clip("beijing"), silence(2), single_words()["四"] * 0.02, silence(1)])
    results = finals(client, [pcm(samples + hiss(len(samples) / RATE, 1e-4))], model)
    assert texts(results) == [TEXTS["beijing"], "四"]


def test_an_offline_model_alone_gives_interims_at_a_bounded_cost(options):
    samples, words, _ = spliced(3, 30, [0.1])
    with serve(["demo"], replace(options, threads=1, vad="level")) as server:
        plain = finals(server.client, [pcm(samples)], interim_results=False)
        updates = awaiting_interims(
            server.client, pcm(samples), Config("", RAW, True), [1.3, 1.9, 2.5]
        )
    *interims, final = updates
    assert [word.text for word in final.segment.words] == words
    assert len(interims) >= 3
    assert not any(update.is_final for update in interims)
    assert sum(each.processed_seconds for each in interims) <= 4 * len(samples) / RATE
    assert plain == [final]


@pytest.mark.parametrize("model", ["demo", "demo-streaming", "offline alone"])
def test_music_after_a_sentence_does_not_hold_up_its_final(client, offline_only, model):
    client, model = (offline_only.client, "") if model == "offline alone" else (client, model)
    first = clip("beijing")[:-4000]
    data = pcm(np.concatenate([first, chords(4), clip("tuhao")]))
    results = finals(client, [data], model)
    assert len(results) == 2
    assert results[0].segment.text.startswith(TEXTS["beijing"])
    assert 0.55 < results[0].processed_seconds - len(first) / RATE < 1
    assert "生意属性之外" in results[1].segment.text
    assert finals(client, packets(data, 1234), model) == results


def test_a_stream_that_wants_no_interims_runs_its_model_once(server, monkeypatch):
    # On a busy machine even a toy is slow enough for early finals, some of which are dropped.
    monkeypatch.setattr(track, "gains_from_early_finals", lambda _: False)

    def items():
        return [
            server.metric("paraserve_batch_size_sum", model=m) for m in ("demo", "demo-streaming")
        ]

    before = items()
    assert len(finals(server.client, [pcm(with_pauses(NAMES))], interim_results=False)) == 3
    assert np.subtract(items(), before).tolist() == [3, 0]


def test_interims_can_be_turned_off(client):
    options = LiveOptions(interim_results=False)
    sent = packets(pcm(clip("hello")), 3200)
    updates = client.stream(sent, Config("demo-streaming", RAW), options)
    assert [update.is_final for update in updates] == [True]


def test_finals_before_bad_audio_are_delivered(client):
    good = with_pauses(["tuhao"]).tobytes()
    updates = client.stream(
        [good, np.float32([np.nan] * 9).tobytes()], Config(raw=RawFormat(Encoding.FLOAT32))
    )
    assert next(update for update in updates if update.is_final).segment.text == TEXTS["tuhao"]
    with pytest.raises(ParaserveError, match="NaN"):
        list(updates)


@pytest.mark.parametrize(
    ("requests", "message"),
    [
        ([], "must be a config"),
        ([{"audio": b"12"}], "must be a config"),
        ([{"config": {}}, {"config": {}}], "one config"),
        ([{"config": {"end_silence_ms": 0}}], "end_silence_ms must be 100 to"),
        ([{"config": {"max_sentence_ms": 99_000}}], "max_sentence_ms must be"),
        ([{"config": {}}, {"audio": bytes(100)}], "raw samples need their encoding"),
        (
            [{"config": {"config": {"raw": {"encoding": 1}}}}, {"audio": bytes(100)}],
            "sample rate is 0",
        ),
    ],
)
def test_a_wrong_stream_is_told_why(server, requests, message):
    with grpc.insecure_channel(server.address) as channel, pytest.raises(grpc.RpcError) as failure:
        list(
            SpeechStub(channel).StreamingRecognize(
                pb.StreamingRecognizeRequest(**each) for each in requests
            )
        )
    assert failure.value.code() is grpc.StatusCode.INVALID_ARGUMENT
    assert message in failure.value.details()


def test_streams_beyond_the_limit_are_refused_and_ended_ones_make_room(options, monkeypatch):
    monkeypatch.setattr(reaper, "_GIVE_WAY_SECONDS", math.inf)
    data = pcm(clip("tuhao"))
    with serve(["demo-streaming"], options, limits=Limits(streams=1)) as server:
        outgoing = queue.Queue()
        outgoing.put(data)
        held = server.client.stream(iter(outgoing.get, None), Config(raw=RAW))
        next(held)
        with pytest.raises(ParaserveError, match="limit of 1 streams") as refusal:
            finals(server.client, [data])
        assert refusal.value.status == "RESOURCE_EXHAUSTED"
        outgoing.put(None)
        list(held)
        short = pcm(single_words()["五"])
        for _ in range(300):  # More than there are slots.
            assert texts(finals(server.client, [short])) == ["五"]
