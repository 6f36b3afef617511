"""The FunASR API, with funasr-client."""

import json
import math
from contextlib import suppress
from pathlib import Path
from socket import create_connection

import numpy as np
import pytest
import soxr
from funasr_client import file_asr, file_asr_stream, funasr_client
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect

from paraserve.api.funasr.messages import Deltas, timed_text
from paraserve.limits import reaper
from paraserve.models.paraformer.offline import OfflineParaformer
from paraserve.settings import Limits, Security
from paraserve.types import Segment, Word
from support import (
    CLIPS,
    RATE,
    TEXTS,
    clip,
    encoded,
    eventually,
    held_model,
    packets,
    pcm,
    serve,
    with_pauses,
)

END = json.dumps({"is_speaking": False})
SPEECH = with_pauses(["hello", "dollars"])
READABLE = (
    "Hello, world. Speech recognition is fast. Call the server today $15000 red green blue stop."
)


@pytest.fixture
def wav(tmp_path):
    (path := tmp_path / "talk.wav").write_bytes(
        encoded(soxr.resample(SPEECH, RATE, 48_000), 48_000)
    )
    return path


def spoken_slowly(server, **settings):
    """Each part waits until the one before has its interim text, so that none is skipped."""
    messages = []

    def interim_text():
        return "".join(each["text"] for each in messages if each["mode"] == "2pass-online")

    second = len(clip("hello")) + RATE
    *parts, rest = np.split(SPEECH, [24_000, second - RATE, second + 24_000, len(SPEECH) - RATE])
    with funasr_client(f"ws://{server.http}", callback=messages.append, **settings) as client:
        for part, words in zip(parts, ["hello", "recognition", "call", "dollars"], strict=True):
            for packet in packets(pcm(part), 3200):
                client.send(packet)
            eventually(lambda words=words: words in interim_text())
        client.send(pcm(rest))
    return messages


@pytest.mark.parametrize("mode", [None, "2pass", "offline"])
def test_files_give_readable_text_with_times(server, wav, mode):
    merged = file_asr(wav, f"ws://{server.http}", mode=mode)
    assert (merged["text"], merged["wav_name"]) == (READABLE, "talk.wav")
    times = [time for span in merged["timestamp"] for time in span]
    assert (times, len(times)) == (sorted(times), 2 * (len(READABLE.split()) + len("15000")))
    first = merged["stamp_sents"][0]
    assert (first["text_seg"], first["punc"], first["ts_list"]) == (
        "Hello",
        ",",
        merged["timestamp"][:1],
    )
    assert (
        file_asr(CLIPS / "tuhao.flac", f"ws://{server.http}", mode=mode)["text"]
        == f"{TEXTS['tuhao']}。"
    )


def test_a_finished_call_counts_as_a_success(server, wav):
    before = server.metric("paraserve_requests_total", method="funasr", status="OK")
    file_asr(wav, f"ws://{server.http}")
    eventually(
        lambda: server.metric("paraserve_requests_total", method="funasr", status="OK") > before
    )


def test_online_deltas_add_up_to_the_text(server, wav):
    expected = f"{TEXTS['hello']} {TEXTS['dollars']}"
    live = spoken_slowly(server, mode="online")
    assert len(live) > 4
    for messages in (live, list(file_asr_stream(wav, f"ws://{server.http}", "online"))):
        assert "".join(each["text"] for each in messages) == expected
        assert [each["is_final"] for each in messages] == [False] * (len(messages) - 1) + [True]


def test_two_passes_replace_their_deltas(server):
    shown, settled, drafts = "", "", []
    for message in spoken_slowly(server, itn=False):
        if message["mode"] == "2pass-online":
            shown += message["text"]
        else:
            drafts, shown, settled = [*drafts, shown], "", settled + message["text"]
    assert settled == READABLE.replace("$15000", "fifteen thousand dollars")
    assert (drafts[0][:11], drafts[1][:9]) == ("hello world", " call the")


def replies(server, first, audio, path=""):
    """Up to the final one."""
    with connect(f"ws://{server.http}{path}") as socket:
        for message in (json.dumps(first), *packets(audio, 1920), END):
            socket.send(message)
        got = [json.loads(socket.recv(30))]
        while not got[-1]["is_final"]:
            got.append(json.loads(socket.recv(30)))
    return got


CHUNKS = {"chunk_size": [5, 10, 5], "chunk_interval": 10, "is_speaking": True, "wav_format": "pcm"}


@pytest.mark.parametrize(
    ("first", "label"),
    [
        pytest.param(CHUNKS | {"itn": True, "svs_itn": True}, "offline", id="C++ offline"),
        pytest.param(CHUNKS | {"mode": "offline", "hotwords": ""}, "offline", id="Go"),
        pytest.param(
            CHUNKS | {"mode": "offline", "chunk_size": "5,10,5"}, "2pass-offline", id="C#"
        ),
    ],
)
def test_offline_clients_get_one_whole_reply_under_the_label_that_they_wait_for(
    server, first, label
):
    (reply,) = replies(server, first, pcm(SPEECH))
    assert (reply["mode"], reply["text"]) == (label, READABLE)


def test_an_unknown_mode_on_any_path_is_two_passes_and_the_last_reply_has_the_last_text(server):
    *before, last = replies(server, CHUNKS | {"mode": "office"}, pcm(clip("tuhao")), "/asr/ws")
    assert {each["mode"] for each in before} <= {"2pass-online"}
    assert (last["mode"], last["text"]) == ("2pass-offline", f"{TEXTS['tuhao']}。")


def test_a_written_number_has_a_stamp_for_each_of_its_characters():
    words = [Word("共", 0, 1, 1), Word("¥3.50", 1, 3, 1), Word("ok。", 3, 4, 1)]
    stamps = json.loads(timed_text("", [Segment("", 0, 4, words)])["timestamp"])
    assert [start for start, _ in stamps] == [0, 1000, 1500, 2000, 2500, 3000]


def test_a_library_that_sends_an_origin_is_not_taken_for_a_page(server):
    host, _, port = server.http.rpartition(":")

    def open_as(origin, agent):
        link = create_connection((host, port))
        return connect(
            f"ws://asr.example:{port}", sock=link, origin=origin, user_agent_header=agent
        )

    with open_as(f"http://asr.example:{port}", None) as opened:
        assert opened.ping().wait(10)
    for origin, agent in (
        (f"http://asr.example:{port}", "Browser"),
        ("http://other.example", None),
    ):
        with pytest.raises(InvalidStatus, match="403"), open_as(origin, agent):
            pass


def test_words_beyond_a_cut_for_length_are_sent_once():
    deltas = Deltas()
    updates = [
        ("a b", False),
        ("a b c", False),
        ("a b", True),
        ("c d", False),
        ("c d e", True),
        ("好", True),
    ]
    assert "".join(deltas.extend(text, closes=closes) for text, closes in updates) == "a b c d e 好"


def test_hotwords_in_each_form_and_several_files_on_one_connection(server):
    name = Path(__file__).parent / "audio/name.flac"
    assert file_asr(name, f"ws://{server.http}", hotwords={"黎明": 20})["text"] == "你好，黎明。"
    with connect(f"ws://{server.http}") as socket:
        for hotwords, heard in (
            ("黎明 北京", "黎"),
            ("北京,黎明", "黎"),
            ("", "李"),
            ('{"黎明": "20"}', "黎"),
        ):
            socket.send(
                json.dumps({"mode": "offline", "wav_format": "others", "hotwords": hotwords})
            )
            socket.send(name.read_bytes())
            socket.send(json.dumps({"is_speaking": False, "is_end": True}))
            reply = json.loads(socket.recv())
            assert (reply["mode"], reply["text"], reply["is_end"]) == (
                "offline",
                f"你好，{heard}明。",
                True,
            )


@pytest.mark.parametrize(
    ("first", "cause"),
    [
        ("not json", "JSON object"),
        ('{"audio_fs": "fast"}', "audio_fs cannot be a str"),
        ('{"hotwords": "{\\"北京\\": \\"high\\"}"}', "hotwords must be like"),
        ('{"hotwords": {"北京": -20}}', "weight must be above 0"),
        ('{"wav_format": "mp3"}', "cannot be decoded"),
    ],
)
def test_an_error_is_never_an_empty_transcript(server, first, cause):
    with connect(f"ws://{server.http}") as socket:
        with suppress(ConnectionClosedError):
            for message in (first, b"not audio" * 9, END):
                socket.send(message)
        reply = json.loads(socket.recv())
        assert (cause in reply["error"], reply["is_final"]) == (True, False)
        with pytest.raises(ConnectionClosedError, match="1008"):
            socket.recv()


def test_pings_are_answered_while_a_file_waits_and_hanging_up_frees_it(server):
    with held_model(OfflineParaformer) as go:
        with connect(f"ws://{server.http}") as socket:
            for message in ('{"mode": "offline"}', pcm(SPEECH), END):
                socket.send(message)
            eventually(lambda: go.runs)
            assert socket.ping().wait(10)
        eventually(lambda: server.metric("paraserve_active") == 0)


def test_keys_limits_and_draining_apply(options, monkeypatch):
    monkeypatch.setattr(reaper, "_GIVE_WAY_SECONDS", math.inf)
    settings = {
        "security": Security(api_keys=["k"]),
        "limits": Limits(streams=1),
        "drain_seconds": 0,
    }
    with serve(["demo"], options, **settings) as server:
        with pytest.raises(InvalidStatus, match="401"), connect(f"ws://{server.http}"):
            pass
        with connect(f"ws://{server.http}/?api_key=k") as first:
            first.send(pcm(clip("tuhao")))
            first.recv()
            with pytest.raises(ConnectionClosedError, match=r"1013.*limit of 1 streams"):
                file_asr(CLIPS / "tuhao.flac", f"ws://{server.http}/?api_key=k")
            server.stop()
            texts = []
            with pytest.raises(ConnectionClosedError, match="1012"):
                texts.extend(json.loads(each)["text"] for each in first)
    assert texts[-2:] == [TEXTS["tuhao"], ""]
