"""Faults of the device, the client and the process, and what they leave behind."""

import gc
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import soxr

from paraserve.client import Client, Config, ParaserveError, RawFormat
from paraserve.engine import runner, scheduler
from paraserve.engine.dummy import dummy_batch
from paraserve.engine.queues import Task
from paraserve.errors import InferenceError, StateLostError, UnavailableError
from paraserve.messages.jobs import Priority
from paraserve.messages.windows import WINDOW_FRAMES
from paraserve.metrics import Metrics
from paraserve.models import loading
from paraserve.models.paraformer import cif
from paraserve.models.paraformer.offline import OfflineParaformer
from paraserve.models.paraformer.streaming_step import StreamingParaformer
from paraserve.recognition.live.stream import LiveStream
from paraserve.recognition.recording.recording import Recording
from paraserve.runtime.device import Device
from paraserve.settings import Limits
from support import (
    CLIPS,
    RATE,
    TEXTS,
    OpenStream,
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
    silence,
    with_pauses,
)

FILE, SPEECH = CLIPS / "tuhao.flac", pcm(clip("tuhao"))


def jobs_at_the_model(server, held):
    """In the batch that is held, or queued behind it."""
    return sum(held.runs) + server.metric("paraserve_queue_depth", model="demo")


def test_running_out_of_memory_fails_only_the_recording_that_needs_too_much(options):
    real_run = OfflineParaformer.run

    def run(model, batch):
        if len(batch) * max(len(each.samples) for each in batch) > 20 * RATE:
            raise InferenceError("Failed to allocate memory for requested buffer")
        return real_run(model, batch)

    files = [FILE] * 5 + [encoded(with_pauses(["tuhao"] * 5))] + [FILE] * 5
    # With Silero, the long recording would wait for the held thread before it reached the model.
    settings = replace(options, threads=1, batch_size=16, vad="level")
    with (
        serve(["demo"], settings) as server,
        mock.patch.object(OfflineParaformer, "run", run),
        held_model(OfflineParaformer) as go,
        ThreadPoolExecutor(len(files)) as pool,
    ):
        calls = [pool.submit(server.client.recognize, file) for file in files]
        eventually(lambda: jobs_at_the_model(server, go) == len(files))
        go.set()
        assert "allocate" in str(calls.pop(5).exception())
        assert {call.result().text for call in calls} == {TEXTS["tuhao"]}
        assert max(go.runs) > 4


def test_a_fatal_cuda_error_fails_readiness_and_asks_for_a_new_process(options):
    real_load, broken = (
        loading.load_model,
        InferenceError("CUDA failure 700: illegal memory access"),
    )

    def load_as_if_on_a_gpu(*arguments):
        return replace(real_load(*arguments), device=Device("cuda", "", bucketed=False))

    with (
        mock.patch.object(loading, "load_model", load_as_if_on_a_gpu),
        mock.patch.object(runner, "gpu_is_lost", side_effect=[False, True]),
        serve(["demo"], replace(options, warm_up=False)) as server,
        mock.patch.object(OfflineParaformer, "run", side_effect=broken),
    ):
        with pytest.raises(ParaserveError, match="failure 700"):
            server.client.recognize(FILE)
        assert (server.get("/readyz"), server.lost.is_set()) == ("ready\n", False)
        with pytest.raises(UnavailableError, match="GPU failed"):
            server.client.recognize(FILE)
        with pytest.raises(OSError, match="503"):
            server.get("/readyz")
        assert server.lost.is_set()


def test_a_stream_that_outlasts_the_drain_gets_its_final_and_is_told_to_reconnect(options):
    heard = []
    with (
        serve(["demo", "demo-streaming"], options, drain_seconds=1) as server,
        OpenStream(server.client, SPEECH) as stream,
    ):
        server.stop()
        with pytest.raises(UnavailableError, match="reconnect"):
            heard.extend(each.segment.text for each in stream.updates if each.is_final)
    assert heard == [TEXTS["tuhao"]]


def test_a_stream_of_two_channels_ends_with_the_error_when_the_engine_is_lost(server):
    stereo = soxr.resample(np.stack([clip("beijing")] * 2, axis=1), RATE, 8000)
    config = Config(
        "demo-streaming", RawFormat(sample_rate=8000, channels=2), separate_channels=True
    )
    real_run, runs = StreamingParaformer.run, itertools.count()

    def run(*arguments):
        if next(runs) == 2:
            raise UnavailableError("lost")
        return real_run(*arguments)

    with mock.patch.object(StreamingParaformer, "run", run), pytest.raises(UnavailableError):
        list(server.client.stream(packets(pcm(stereo), 640), config))


def test_a_client_that_dies_with_a_chunk_in_a_batch_harms_no_one(server):
    expected = finals(server.client, [SPEECH], "demo-streaming")
    for _ in range(10):
        with ThreadPoolExecutor() as pool, held_model(StreamingParaformer) as go:
            with Client(server.address) as dying:
                pool.submit(finals, dying, [pcm(clip("beijing"))], "demo-streaming")
                eventually(lambda go=go: go.runs)
            again = pool.submit(finals, server.client, [SPEECH], "demo-streaming")
            go.set()
            assert again.result() == expected


def test_streams_that_come_and_go_leave_nothing_behind(options):
    ogg = encoded(clip("tuhao"), format="OGG")

    def visit(number):
        if number % 3 == 0:
            return finals(server.client, [])
        sent, raw = (SPEECH[:40_000], RawFormat()) if number % 3 == 1 else (ogg, None)
        with suppress(StopIteration), OpenStream(server.client, sent, config=Config(raw=raw)):
            return None

    # The pool has 257 slots, so a leak of slots would show as a refusal.
    with serve(
        ["demo-streaming"], replace(options, max_streams=1), limits=Limits(streams=256)
    ) as server:
        before = sum(each.name == "audio" for each in threading.enumerate())
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(visit, range(600)))
        eventually(lambda: server.metric("paraserve_active") == 0)
        eventually(lambda: sum(each.name == "audio" for each in threading.enumerate()) == before)
        gc.collect()
        assert sum(type(each) is LiveStream for each in gc.get_objects()) < 10


def test_near_silence_in_a_batch_leaves_its_neighbours_their_text(server):
    faint = hiss(0.3, 1e-4)
    faint[1600:3200] *= 20
    files = [FILE, encoded(faint), CLIPS / "beijing.flac", encoded(silence(0.3))] * 4
    jobs_before = server.metric("paraserve_batch_size_sum", model="demo")
    alone = [server.client.recognize(file) for file in files]
    jobs = server.metric("paraserve_batch_size_sum", model="demo") - jobs_before
    with server.mean_batch_size("demo") as mean, ThreadPoolExecutor(16) as pool:
        with held_model(OfflineParaformer) as go:
            calls = [pool.submit(server.client.recognize, file) for file in files]
            eventually(lambda: jobs_at_the_model(server, go) == jobs)
        assert [call.result() for call in calls] == alone
    assert mean[0] > 2


def test_typing_gives_no_words(client):
    typing = hiss(10, 1e-4)
    for start in range(1000, len(typing) - 200, 3100):
        typing[start : start + 160] += hiss(0.01, 0.2)
    assert client.recognize(encoded(typing)).text == ""
    (closing,) = finals(client, [pcm(typing)])
    assert (closing.segment.text, [each.kind for each in closing.warnings]) == ("", ["not-speech"])


def test_hold_music_gives_no_words(client):
    assert client.recognize(encoded(chords(10))).text == ""


def test_a_failed_call_frees_its_audio_without_waiting_for_the_collector(options):
    def recordings():
        return sum(type(each) is Recording for each in gc.get_objects())

    with serve(["demo"], options) as server:
        gc.collect()
        gc.disable()
        try:
            for _ in range(20):
                with pytest.raises(ParaserveError):
                    server.client.recognize(b"these bytes are not audio")
            assert recordings() < 5
        finally:
            gc.enable()


def test_a_score_that_is_no_number_is_an_error_and_not_a_wrong_text(client):
    for kind, model in ((OfflineParaformer, "demo"), (StreamingParaformer, "demo-streaming")):

        def run(*arguments, real_run=kind.run):
            return [replace(each, scores=each.scores * np.nan) for each in real_run(*arguments)]

        with mock.patch.object(kind, "run", run), pytest.raises(InferenceError, match="finite"):
            client.recognize(FILE, Config(model))


def test_chunks_that_fail_after_their_state_was_written_are_not_run_again(load, options):
    model = runner.ModelRunner(load("demo-streaming"), options, 1)
    items, outcomes = dummy_batch(model.description, 3, WINDOW_FRAMES), []
    batch = [
        Task(n, model, Priority.LIVE, 1, item, outcomes.append, 0) for n, item in enumerate(items)
    ]
    with mock.patch.object(cif, "token_times", side_effect=MemoryError) as after_the_write:
        assert [type(each) for each in scheduler._run(batch, False)] == [StateLostError] * 3
    assert after_the_write.call_count == 1


def test_a_fault_after_a_batch_leaves_no_one_waiting(options):
    with (
        mock.patch.object(Metrics, "record_batch", side_effect=ZeroDivisionError),
        serve(["demo"], replace(options, threads=1)) as server,
    ):
        assert {server.client.recognize(FILE, timeout=60).text for _ in range(2)} == {
            TEXTS["tuhao"]
        }


def test_a_batch_that_never_ends_fails_the_probes(server):
    with ThreadPoolExecutor() as pool, held_model(OfflineParaformer) as go:
        pool.submit(server.client.recognize, FILE)
        eventually(lambda: go.runs)
        for seconds, path in ((-6, "/readyz"), (-21, "/healthz")):
            assert server.get(path)
            with (
                mock.patch.object(scheduler, "_LONGEST_BATCH_SECONDS", seconds),
                pytest.raises(OSError, match="503"),
            ):
                server.get(path)
