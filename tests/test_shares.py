"""No caller can take what another needs."""

import base64
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from unittest import mock

import grpc
import numpy as np
import pytest
from websockets.sync.client import connect

from paraserve import process
from paraserve.client import Client, Config, Credentials, Hotword, RawFormat
from paraserve.engine.engine import Engine
from paraserve.engine.fair_queue import FairQueue
from paraserve.engine.queues import Queues, Task
from paraserve.errors import IdleError, OverloadedError
from paraserve.messages.jobs import Priority
from paraserve.models.paraformer.offline import OfflineParaformer
from paraserve.recognition.live import pace
from paraserve.recognition.recording.upload import Upload
from paraserve.settings import Limits, Security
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
    packets,
    pcm,
    serve,
    stopped_clock,
    with_pauses,
)
from test_scheduling import Runner

FILE, SPEECH, RAW = CLIPS / "tuhao.flac", pcm(clip("tuhao")), Config(raw=RawFormat())


class Device:
    """Runs one task at a time, in the queues' order."""

    def __init__(self):
        self.queues, self._runner, self._ids = Queues(1), Runner(max_items=1), iter(range(10**6))

    def add(self, request, frames, caller=0):
        task = Task(
            next(self._ids),
            self._runner,
            Priority.FILE,
            frames,
            0,
            print,
            0,
            False,
            caller,
            request,
        )
        self.queues.add(task)
        return task

    def run(self):
        self.queues.finished(batch := self.queues.take(0), 0, 0)
        return batch[0]


@pytest.mark.parametrize("pieces_done", range(0, 40, 3))
def test_a_short_request_waits_for_at_most_one_more_piece(pieces_done):
    device, rng = Device(), np.random.default_rng(pieces_done)
    for request in [*range(8)] * 3:
        device.add(request, rng.integers(100, 200))
    for _ in range(pieces_done):
        device.add(device.run().request, rng.integers(100, 200))
    device.add("short", 5)
    assert "short" in {device.run().request for _ in range(2)}


def test_a_flood_of_short_requests_leaves_a_long_one_its_share():
    device, work = Device(), {"long": 0, "short": 0}
    for request in ("long", "long", 0, 1, 2):
        device.add(request, 200 if request == "long" else 10)
    for number in range(3, 1000):
        kind = "long" if (task := device.run()).request == "long" else "short"
        work[kind] += task.frames
        device.add("long" if kind == "long" else number, task.frames)
    assert 0.1 < work["long"] / sum(work.values()) < 0.5


def test_callers_get_equal_parts_however_many_requests_they_send():
    device = Device()
    for request in range(300):
        device.add(request, 10, caller=1)
    for _ in range(20):
        device.add("only", 10, caller=2)
    assert [device.run().caller for _ in range(30)].count(2) >= 15


def test_past_callers_are_forgotten_while_the_queue_stays_busy():
    queue = FairQueue()
    for caller in range(1000):
        queue.join(caller, "request", 10).leave(cancelled=False)
        queue.advance(10)
    assert len(queue._clocks) < 10


def test_cancelled_work_costs_its_caller_nothing():
    device = Device()
    for request in range(5):
        device.add(request, 10, caller=1)
    for request in range(500):
        device.queues.cancel(device.add(request, 10, caller=2).id)
    device.add("kept", 10, caller=2)
    assert device.run().request == "kept"


def test_a_stream_far_ahead_of_real_time_is_queued_as_a_recording(client):
    with (
        mock.patch.object(Engine, "submit", autospec=True, side_effect=Engine.submit) as submit,
        mock.patch.object(pace, "time", mock.Mock(monotonic=lambda: 0)),
    ):
        finals(client, packets(pcm(with_pauses(["tuhao"] * 20)), 3200), interim_results=False)
    priorities = [each.args[1].priority for each in submit.call_args_list]
    assert (priorities[0], priorities[-1]) == (Priority.LIVE, Priority.FILE)


def test_lag_counts_the_backlog_and_not_the_clients_pauses():
    with mock.patch.object(pace.time, "monotonic", return_value=0) as clock:
        stream = pace.Pace()
        for clock.return_value in range(1, 11):
            stream.advance(0.5)
        assert stream.due_at == 5
        clock.return_value = stream.waited = 60
        stream.advance(0.5)
        assert stream.due_at == 60


@pytest.fixture(scope="module")
def tight(options):
    limits = Limits(streams=4, memory_mb=36, spool_mb=4, requests=50)
    keys = Security(api_keys=["large", "small"])
    with (
        serve(
            ["demo", "demo-streaming"],
            replace(options, threads=4),
            Credentials("large"),
            limits=limits,
            security=keys,
        ) as server,
        Client(server.address, Credentials("small")) as server.other,
    ):
        server.key = "large"
        yield server
        eventually(lambda: server.metric("paraserve_saturation_ratio") == 0)


def test_another_key_gets_in_when_one_holds_every_stream(tight):
    assert tight.metric("paraserve_stream_limit", model="demo") == 4
    with stopped_clock(), ExitStack() as stack:
        for _ in range(4):
            stack.enter_context(OpenStream(tight.client, SPEECH))
        with pytest.raises(OverloadedError, match="4 streams"):
            finals(tight.client, [SPEECH])
        assert finals(tight.other, [SPEECH])[0].segment.text == TEXTS["tuhao"]


def test_an_idle_stream_gives_way_with_its_final_even_if_it_sends_empty_packets(tight):
    with stopped_clock() as clock, ExitStack() as stack:
        streams = []
        for _ in range(4):
            streams.append(stack.enter_context(OpenStream(tight.client, SPEECH)))
            tight.wait_for_reads(len(streams))
            clock.advance(1)
        oldest, *others = streams
        clock.advance(5)
        oldest.send(b"")
        # Its wait starts again, but not its idle time.
        eventually(lambda: any(each.reading.seconds(clock.now) == 0 for each in tight.leases()))
        tight.wait_for_a_sweep()
        heard = []
        with held_model(OfflineParaformer) as go, OpenStream(tight.client, SPEECH) as newcomer:
            eventually(lambda: go.runs)
            tight.wait_for_a_sweep()  # The final is slow, and no one else must be ended meanwhile.
            go.set()
            with pytest.raises(IdleError, match="gave way"):
                heard.extend(each.segment.text for each in oldest.updates if each.is_final)
            assert heard == newcomer.end() == [TEXTS["tuhao"]]
        assert [each.end() for each in others] == [[TEXTS["tuhao"]]] * 3


def test_a_callers_long_uploads_do_not_hold_up_its_live_messages(tight):
    go, lane = threading.Event(), max(1, min(4, process.usable_cores() // 2))
    audio = base64.b64encode(bytes(13_000)).decode()
    with (
        ThreadPoolExecutor(lane) as pool,
        mock.patch.object(Upload, "_store", side_effect=lambda _: go.wait(60)) as store,
        mock.patch("paraserve.recognition.recording.upload._BYTES_IN_MEMORY", 0),
        grpc.insecure_channel(tight.address) as channel,
        connect(f"ws://{tight.http}/v1/realtime?api_key=large") as socket,
    ):
        upload, key = SpeechStub(channel).UploadAndRecognize, [("authorization", "Bearer large")]
        request = pb.RecognizeRequest(config=write_config(RAW), audio=SPEECH)
        for _ in range(lane):
            pool.submit(upload, iter([request]), metadata=key)
        try:
            eventually(lambda: store.call_count == lane)
            socket.send(json.dumps({"type": "input_audio_buffer.append", "audio": audio}))
            socket.send(json.dumps({"type": "input_audio_buffer.commit"}))
            while json.loads(socket.recv(30))["type"] != "input_audio_buffer.committed":
                pass
        finally:
            go.set()


@pytest.mark.parametrize(
    ("limit", "audio", "config"),
    [
        (
            "MB of memory",
            encoded(np.tile(clip("tuhao"), (8, 3)).T, format="FLAC"),
            Config(),
        ),
        ("MB of memory", FILE, Config(hotwords=[Hotword("北京" * 50)] * 10_000)),
        ("uploads on disk", SPEECH + bytes(3 << 20), RAW),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_each_budget_refuses_by_name_and_is_given_back(tight, limit, audio, config):
    config = Config(raw=config.raw, hotwords=config.hotwords, separate_channels=True)
    with ThreadPoolExecutor() as pool, held_model(OfflineParaformer) as go:
        first = pool.submit(tight.client.recognize, audio, config)
        eventually(lambda: go.runs)
        with pytest.raises(OverloadedError, match=limit):
            tight.client.recognize(audio, config, timeout=30)
        small = pool.submit(tight.other.recognize, FILE)
        go.set()
        assert (bool(first.result().text), small.result().text) == (True, TEXTS["tuhao"])


def test_a_streams_large_packet_counts_as_a_message(tight):
    speech = pcm(with_pauses(["tuhao"] * 70))
    with ThreadPoolExecutor() as pool, held_model(OfflineParaformer) as go:
        first = pool.submit(finals, tight.client, [speech], interim_results=False)
        eventually(lambda: go.runs)
        assert tight.metric("paraserve_saturation_ratio", limit="memory") > 0.5
        with pytest.raises(OverloadedError, match="MB of memory"):
            finals(tight.client, [speech])
        go.set()
        assert first.result()[0].segment.text == TEXTS["tuhao"]


def test_when_memory_runs_short_the_caller_with_unfinished_messages_loses_them(tight):
    done = threading.Event()

    def stalled():
        yield pb.RecognizeRequest(config=write_config(RAW), audio=bytes(RATE))
        done.wait(60)

    with grpc.insecure_channel(tight.address) as channel:
        upload, key = SpeechStub(channel).UploadAndRecognize, [("authorization", "Bearer large")]
        calls = [upload.future(stalled(), metadata=key) for _ in range(3)]
        eventually(lambda: tight.metric("paraserve_active", kind="requests") == 3)
        with mock.patch.object(process, "private_bytes", return_value=1 << 50):
            assert all("unfinished messages" in call.details() for call in calls)
            assert tight.other.recognize(FILE).text == TEXTS["tuhao"]
        done.set()
