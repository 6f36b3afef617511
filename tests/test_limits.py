"""Limits, overload and back-pressure."""

import asyncio
import errno
import itertools
import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from importlib import import_module
from unittest import mock

import grpc
import numpy as np
import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

from paraserve import process
from paraserve.client import Config, RawFormat
from paraserve.engine import engine
from paraserve.errors import IdleError, OverloadedError, TooLargeError, UnavailableError
from paraserve.limits.capacity import Capacity
from paraserve.limits.counters import SharedCounters
from paraserve.limits.reaper import Reaper
from paraserve.messages.description import ModelDescription, ModelKind
from paraserve.messages.frames import LowFrameRate
from paraserve.models.paraformer.offline import OfflineParaformer
from paraserve.recognition.recording.upload import Upload
from paraserve.serving.server import running_server
from paraserve.settings import DeviceChoice, EngineOptions, Limits, ServerOptions
from paraserve.v1 import speech_pb2 as pb
from paraserve.v1.convert import write_config
from paraserve.v1.speech_pb2_grpc import SpeechStub
from support import (
    CLIPS,
    RATE,
    TEXTS,
    OpenStream,
    clip,
    encoded,
    eventually,
    finals,
    held_model,
    paraserve,
    pcm,
    serve,
    silence,
    stopped_clock,
    with_pauses,
)

FILE, SPEECH, RAW = CLIPS / "tuhao.flac", pcm(clip("tuhao")), Config(raw=RawFormat())
BOTH = ["demo", "demo-streaming"]


@pytest.fixture(scope="module")
def small(options):
    limits = Limits(requests=3, queued_seconds=25, audio_hours=0.05, upload_mb=8)
    with serve(BOTH, replace(options, threads=1), limits=limits) as server:
        yield server


def nothing_is_held(server):
    return (
        server.metric("paraserve_saturation_ratio") == server.metric("paraserve_queue_depth") == 0
    )


def test_a_tiny_file_that_decodes_to_days_is_refused_from_its_header(client):
    flac = bytearray(encoded(silence(1), format="FLAC"))
    flac[22:26] = (3 * 86_400 * RATE).to_bytes(4, "big")
    with pytest.raises(TooLargeError, match="24 hours"):
        client.recognize(bytes(flac))


def test_a_recording_that_hides_its_length_is_stopped_at_the_limit(small):
    flac = bytearray(encoded(silence(200), format="FLAC"))
    flac[22:26] = bytes(4)
    for file in (bytes(flac), encoded(silence(200))):
        with pytest.raises(TooLargeError, match="--max-audio-hours"):
            small.client.recognize(file)
    assert small.client.recognize(encoded(silence(170))).text == ""


def test_uploads_and_messages_that_are_too_large(small):
    with pytest.raises(TooLargeError, match="over 8 MB"):
        small.client.recognize(bytes(9 << 20), RAW)
    with grpc.insecure_channel(small.address) as channel, pytest.raises(grpc.RpcError) as failure:
        SpeechStub(channel).Recognize(pb.RecognizeRequest(audio=bytes(65 << 20)))
    assert failure.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED


def test_a_full_disk_refuses_the_upload_and_nothing_else(small):
    full = OSError(errno.ENOSPC, "No space left on device")
    with mock.patch.object(Upload, "_store", side_effect=full):
        with pytest.raises(OverloadedError, match="No space left"):
            small.client.recognize(bytes(3 << 20), RAW)
        assert small.client.recognize(FILE).text == TEXTS["tuhao"]


def test_uploads_count_from_their_first_byte_and_stalled_ones_are_ended(small):
    done = threading.Event()

    def stalled():
        yield pb.RecognizeRequest(config=write_config(RAW), audio=SPEECH)
        done.wait(60)

    with grpc.insecure_channel(small.address) as channel, stopped_clock() as clock:
        calls = [SpeechStub(channel).UploadAndRecognize.future(stalled()) for _ in range(3)]
        eventually(lambda: small.metric("paraserve_active", kind="requests") == 3)
        with pytest.raises(OverloadedError, match="3 requests"):
            small.client.recognize(FILE)
        eventually(lambda: clock.advance(901) or all(call.done() for call in calls))
        assert {call.code() for call in calls} == {grpc.StatusCode.DEADLINE_EXCEEDED}
        done.set()
    assert nothing_is_held(small)


def test_a_full_queue_refuses_new_recordings_and_finishes_the_admitted(small):
    long = encoded(with_pauses(["tuhao"] * 4))
    with ThreadPoolExecutor() as pool, held_model(OfflineParaformer) as go:
        admitted = pool.submit(small.client.recognize, long)
        eventually(lambda: go.runs)
        with pytest.raises(OverloadedError, match="25 s of queued audio"):
            small.client.recognize(long)
        command = pool.submit(paraserve, "transcribe", "--server", small.address, "-", stdin=long)
        refusals = small.metric("paraserve_requests_total", status="RESOURCE_EXHAUSTED")
        eventually(
            lambda: small.metric("paraserve_requests_total", status="RESOURCE_EXHAUSTED") > refusals
        )
        go.set()
        assert command.result()[:2] == (0, [admitted.result().text])
    many = encoded(with_pauses(["tuhao"] * 30))
    assert small.client.recognize(many).text == TEXTS["tuhao"] * 30


def test_cancelled_and_expired_work_leaves_the_queue(small):
    request = pb.RecognizeRequest(audio=FILE.read_bytes())
    with grpc.insecure_channel(small.address) as channel, held_model(OfflineParaformer) as go:
        recognize = SpeechStub(channel).Recognize.future
        running = recognize(request)
        eventually(lambda: go.runs)
        cancelled = recognize(request)
        eventually(lambda: small.metric("paraserve_queue_depth", model="demo") == 1)
        cancelled.cancel()
        assert recognize(request, timeout=1).code() == grpc.StatusCode.DEADLINE_EXCEEDED
        eventually(lambda: small.metric("paraserve_active", kind="requests") == 1)
        eventually(lambda: small.metric("paraserve_queue_depth") == 0)
        go.set()
        assert running.result().text == TEXTS["tuhao"]
    assert go.runs == [1]
    eventually(lambda: nothing_is_held(small))


def ends_when_idle(server, clock):
    heard = []
    with OpenStream(server.client, SPEECH) as stream:
        server.wait_for_reads(1)
        clock.advance(901)
        eventually(lambda: not server.leases())
        with pytest.raises(IdleError, match="900 s"):
            heard.extend(each.segment.text for each in stream.updates if each.is_final)
    return heard == [TEXTS["tuhao"]]


def test_an_idle_stream_gets_its_last_final_and_is_ended(small):
    with stopped_clock() as clock:
        assert ends_when_idle(small, clock)


def test_a_call_on_hold_is_not_idle(small):
    with stopped_clock() as clock, OpenStream(small.client, SPEECH) as stream:
        for _ in range(3):
            small.wait_for_reads(1)
            clock.advance(600)
            small.wait_for_a_sweep()
            before = small.metric("paraserve_audio_seconds_total")
            stream.send(pcm(silence(30)))
            eventually(
                lambda before=before: small.metric("paraserve_audio_seconds_total") > before + 20
            )
        assert stream.end() == [TEXTS["tuhao"]]


def test_idle_streams_still_end_while_there_are_no_free_descriptors(small):
    shortage = OSError(errno.EMFILE, "Too many open files")
    with (
        stopped_clock() as clock,
        mock.patch.object(process, "private_bytes", side_effect=shortage) as measure,
    ):
        eventually(lambda: measure.called)
        assert ends_when_idle(small, clock)


def test_the_server_stops_if_its_reaper_fails(options, caplog):
    class BrokenReaper(Reaper):  # Other tests' servers keep the real one.
        def sweep(self, now):
            raise RuntimeError("broken")

    async def main():
        async with running_server(["demo"], options, ServerOptions(port=0, http_port=0)):
            await asyncio.sleep(60)

    with (
        mock.patch("paraserve.serving.server.Reaper", BrokenReaper),
        pytest.raises(UnavailableError, match="idle calls has stopped"),
    ):
        process.run_loop(main())
    assert "RuntimeError: broken" in caplog.text


def test_a_fast_sender_waits_for_the_model(options):
    sent, packet = itertools.count(), pcm(with_pauses(["tuhao"] * 4))

    def flood():
        while next(sent) < 2000:
            yield packet

    with serve(BOTH, options) as server, grpc.insecure_channel(server.address) as channel:
        with held_model(OfflineParaformer) as go:
            first = pb.StreamingRecognizeRequest(config={"config": write_config(RAW)})
            rest = (pb.StreamingRecognizeRequest(audio=each) for each in flood())
            call = SpeechStub(channel).StreamingRecognize(itertools.chain([first], rest))
            eventually(lambda: go.runs)
            time.sleep(1.5)
            assert next(sent) < 100
            assert server.metric("paraserve_audio_seconds_total") < 60
            call.cancel()
        eventually(lambda: nothing_is_held(server))


def test_a_client_that_never_reads_is_held_back_and_then_ended(small):
    def requests():
        yield pb.StreamingRecognizeRequest(config={"config": write_config(RAW)})
        yield from itertools.repeat(pb.StreamingRecognizeRequest(finalize={}))

    narrow = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]
    with grpc.insecure_channel(small.address, narrow) as channel, stopped_clock() as clock:
        call = SpeechStub(channel).StreamingRecognize(requests())
        end_by_idleness(small, clock)
        assert nothing_is_held(small)
        call.cancel()


def end_by_idleness(server, clock):
    """Lets time pass until a call that waits to write has been ended."""

    def ended():
        return server.metric("paraserve_requests_total", status="DEADLINE_EXCEEDED")

    before = ended()
    eventually(lambda: any(each.writing.is_waiting for each in server.leases()))
    eventually(lambda: ended() > before or clock.advance(901))


async def stop_reading_until_ended(socket, server, clock):
    socket.transport.pause_reading()
    # Its error event repeats the id, which is more than the network can hold.
    await socket.send(json.dumps({"type": "unknown", "event_id": "x" * 16_000_000}))
    await asyncio.to_thread(end_by_idleness, server, clock)


def test_a_websocket_that_reads_again_long_after_its_end_learns_why(small):
    async def main(clock):
        async with connect(f"ws://{small.http}/v1/realtime", max_size=None) as socket:
            await stop_reading_until_ended(socket, small, clock)
            clock.advance(60)
            await asyncio.to_thread(small.wait_for_a_sweep)
            await socket.send(json.dumps({"type": "input_audio_buffer.commit"}))
            socket.transport.resume_reading()
            with suppress(ConnectionClosed):
                async for message in socket:
                    last = json.loads(message)
            return last.get("error", {}).get("code"), socket.close_code

    with stopped_clock() as clock:
        assert asyncio.run(main(clock)) == ("deadline_exceeded", 1008)
    eventually(lambda: nothing_is_held(small))


def test_a_websocket_that_never_reads_again_is_dropped(small):
    async def main(clock):
        async with connect(f"ws://{small.http}/v1/realtime", max_size=None) as socket:
            await stop_reading_until_ended(socket, small, clock)
            await asyncio.to_thread(eventually, lambda: clock.advance(901) or not small.leases())
            socket.transport.resume_reading()
            await socket.wait_closed()
            return socket.close_code

    with stopped_clock() as clock:
        assert asyncio.run(main(clock)) == 1006


def test_by_default_streams_are_admitted_by_what_their_models_cost(options):
    costs = {"demo": 0.05, "demo-streaming": 0.1, "silero": 0}
    with (
        mock.patch.object(engine, "measure_cost", lambda runner, _: costs[runner.name]),
        serve(BOTH, options, limits=Limits()) as server,
        stopped_clock(),  # No stream must become idle, and give way.
        ExitStack() as stack,
    ):
        admitted = [stack.enter_context(OpenStream(server.client, SPEECH)) for _ in range(3)]
        stereo = Config(raw=RawFormat(channels=2), separate_channels=True)
        with pytest.raises(OverloadedError, match="keep up with"):
            list(server.client.stream([pcm(np.zeros((RATE, 2)))], stereo))
        admitted.append(stack.enter_context(OpenStream(server.client, SPEECH)))
        with pytest.raises(OverloadedError, match="keep up with"):
            finals(server.client, [SPEECH])
        assert [each.end() for each in admitted] == [[TEXTS["tuhao"]]] * 4
        assert nothing_is_held(server)


def test_the_default_limits_of_a_gpu_server_with_16_cores_admit_2000_streams():
    def model(speed, **more):
        return ModelDescription(LowFrameRate(), device="cuda", cost=1 / speed, **more)

    serve_command = import_module("paraserve.cli.serve")
    # An H100's speeds. The detector's is a guess.
    offline, streaming = model(12_200), model(4400, kind=ModelKind.STREAMING)
    with (
        mock.patch.object(serve_command, "usable_cores", return_value=16),
        mock.patch.object(sys, "platform", "linux"),
    ):
        workers = serve_command._default_workers([EngineOptions(device=DeviceChoice("cuda"))])
    counters = SharedCounters(workers=workers)
    models = [offline, streaming, model(50_000, kind=ModelKind.VAD)]
    assert Capacity(Limits(), models, counters).max_streams(offline, streaming) >= 2000


def test_a_websocket_that_goes_on_sending_after_its_error_is_soon_dropped(small):
    async def main(clock):
        async with connect(f"ws://{small.http}/", ping_interval=None) as socket:
            socket.transport.pause_reading()
            failed = small.metric("paraserve_requests_total", status="INVALID_ARGUMENT")
            await socket.send("no JSON")
            await asyncio.to_thread(
                eventually,
                lambda: (
                    small.metric("paraserve_requests_total", status="INVALID_ARGUMENT") > failed
                ),
            )
            clock.advance(10)
            await asyncio.to_thread(eventually, lambda: not small.leases())
            socket.transport.resume_reading()

    with stopped_clock() as clock:
        asyncio.run(main(clock))
