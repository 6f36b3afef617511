"""OpenAI's Realtime transcription, through the openai package."""

import base64
import io
import json
import time
from contextlib import contextmanager
from unittest import mock

import numpy as np
import openai
import pydantic
import pytest
import soundfile
import soxr
from openai.types.realtime import RealtimeServerEvent
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from paraserve.api.openai import client_secrets
from paraserve.errors import UnavailableError
from paraserve.recognition.transcriber import Transcriber
from paraserve.settings import Security
from paraserve.tools.eval import scoring
from support import RATE, TEXTS, clip, packets, pcm, serve, silence, with_pauses
from test_turns import NAME

WINDOW = "Please open the window. Turn off the light. Thank you."
TEXT = "conversation.item.input_audio_transcription"
PUBLISHED = pydantic.TypeAdapter(RealtimeServerEvent)


def client_of(server, key="unused"):
    urls = {"base_url": f"http://{server.http}/v1", "websocket_base_url": f"ws://{server.http}/v1"}
    return openai.OpenAI(**urls, api_key=key)


def settings(**audio):
    return {"type": "transcription", "audio": {"input": audio}}


@contextmanager
def session(server, key="unused", **audio):
    with (
        client_of(server, key) as client,
        client.realtime.connect(extra_query={"intent": "transcription"}) as live,
    ):
        live.created = live.recv()
        live.session.update(session=settings(**audio))
        assert (live.created.type, live.recv().type) == ("session.created", "session.updated")
        yield live


def speak(live, audio):
    for packet in packets(audio if isinstance(audio, bytes) else pcm_24k(audio), 4801):
        append(live, packet)


def pcm_24k(samples):
    return pcm(soxr.resample(samples, RATE, 24_000))


def append(live, audio):
    live.input_audio_buffer.append(audio=base64.b64encode(audio).decode())


def until(live, kind="completed"):
    events = []
    while not events or not events[-1].type.endswith(kind):
        events.append(live.recv())
        PUBLISHED.validate_python(events[-1].to_dict())
    return events


def test_the_server_finds_turns(server):
    with session(server, transcription={"model": "gpt-4o-transcribe", "prompt": "x"}) as live:
        speak(live, with_pauses(["window", "beijing"]))
        first, second = until(live), until(live)
    kinds = [each.type.rpartition(".")[2] for each in first if not each.type.endswith("delta")]
    assert kinds == ["speech_started", "speech_stopped", "committed", "added", "done", "completed"]
    assert (first[-1].transcript, second[-1].transcript) == (WINDOW, "北京冬奥会刚刚申办成功。")
    spoken = [turn[-1].to_dict()["languages"] for turn in (first, second)]
    assert spoken == [[{"code": "en"}], [{"code": "zh"}]]
    for turn in (first, second):
        assert len({each.item_id for each in turn if hasattr(each, "item_id")}) == 1
        deltas = "".join(each.delta for each in turn if each.type == f"{TEXT}.delta")
        assert scoring.words(deltas) == scoring.words(turn[-1].transcript)
    assert second[-4].previous_item_id == first[-1].item_id != second[-1].item_id
    assert second[0].audio_start_ms == pytest.approx(len(clip("window")) / 16 + 1300, abs=300)


def test_a_manual_turn_holds_all_since_the_last_commit_or_clear(server):
    with session(server, turn_detection=None) as live:
        speak(live, with_pauses(["beijing"]))
        live.input_audio_buffer.clear()
        assert not any(each.type.endswith("completed") for each in until(live, "cleared"))
        speak(live, with_pauses(["window"] * 2))
        live.input_audio_buffer.commit()
        events = until(live)
        assert not any("speech_" in each.type for each in events)
        assert events[-1].transcript == f"{WINDOW} {WINDOW}"
        live.input_audio_buffer.commit()
        assert until(live)[-1].transcript == ""


def test_times_count_from_the_start_of_the_first_append(server):
    audio = pcm_24k(np.concatenate([silence(1), with_pauses(["window"])]))
    with session(server) as live:
        append(live, audio)
        events = until(live)
    assert events[0].audio_start_ms == pytest.approx(1220, abs=100)
    assert events[-1].segments[0]["start_seconds"] == pytest.approx(1.25, abs=0.15)


def test_half_a_sample_does_not_outlive_a_clear(server):
    with session(server, turn_detection=None) as live:
        append(live, bytes(3201))
        live.input_audio_buffer.clear()
        until(live, "cleared")
        speak(live, clip("window"))
        live.input_audio_buffer.commit()
        assert until(live)[-1].transcript == WINDOW


def test_half_a_sample_outlives_a_commit(server):
    audio = bytes(3202) + pcm_24k(clip("window"))
    with session(server, turn_detection=None) as live:
        append(live, audio[:3201])
        live.input_audio_buffer.commit()
        until(live)
        speak(live, audio[3201:])
        live.input_audio_buffer.commit()
        assert until(live)[-1].transcript == WINDOW


@pytest.mark.parametrize("ending", ["commit", "clear"])
def test_a_turn_that_lost_a_sentence_is_not_completed(server, ending):
    real_transcribe = Transcriber.transcribe

    async def transcribe(self, piece, *arguments, **options):
        if piece.positions[0] > RATE:
            raise UnavailableError("The engine stopped.")
        return await real_transcribe(self, piece, *arguments, **options)

    with (
        mock.patch.object(Transcriber, "transcribe", transcribe),
        session(server, turn_detection=None) as live,
    ):
        speak(live, np.concatenate([with_pauses(["tuhao"]), clip("beijing")]))
        getattr(live.input_audio_buffer, ending)()
        kinds = {event.type for event in until(live, "error")}
    assert f"{TEXT}.delta" in kinds
    assert f"{TEXT}.completed" not in kinds


def test_half_a_sample_outlives_a_change_of_language(server):
    audio = pcm_24k(clip("window"))
    with session(server, turn_detection=None) as live:
        append(live, audio[:3201])
        live.session.update(session=settings(transcription={"language": "en"}))
        speak(live, audio[3201:])
        live.input_audio_buffer.commit()
        assert until(live)[-1].transcript == WINDOW


@pytest.mark.parametrize("last", ["speech", "pause", "new language"])
def test_a_drain_completes_the_turn_that_was_not_committed(options, last):
    with (
        serve(["demo"], options, drain_seconds=0) as server,
        session(server, turn_detection=None) as live,
    ):
        speak(live, with_pauses(["tuhao"], 1 if last == "pause" else 0))
        # Its answer shows that the audio before it has been read.
        change = {"language": "zh"} if last == "new language" else {}
        live.session.update(session=settings(transcription=change))
        until(live, "session.updated")
        server.stop()
        *_, completed, error = until(live, "error")
    assert (completed.type, error.error.code) == (f"{TEXT}.completed", "unavailable")
    assert completed.transcript == TEXTS["tuhao"]


def test_each_format_can_follow_another_on_one_clock(server):
    speech, starts = with_pauses(["window"]), []
    with session(server) as live:
        for kind, subtype in (("pcmu", "ULAW"), ("pcma", "ALAW")):
            live.session.update(session=settings(format={"type": f"audio/{kind}"}))
            soundfile.write(
                raw := io.BytesIO(), soxr.resample(speech, RATE, 8000), 8000, subtype, format="RAW"
            )
            speak(live, raw.getvalue())
            done = until(live)[-1]
            assert done.transcript == WINDOW
            starts.append(done.segments[0]["words"][0]["start_seconds"])
    assert starts[1] - starts[0] == pytest.approx(len(speech) / RATE, abs=0.05)


def test_the_betas_session_fields_are_honoured(server):
    beta = {
        "input_audio_format": "g711_ulaw",
        "output_audio_format": "g711_ulaw",
        "input_audio_transcription": {"model": "whisper-1", "language": "en"},
        "turn_detection": {"type": "server_vad", "silence_duration_ms": 700},
    }
    speech, raw = soxr.resample(with_pauses(["window"]), RATE, 8000), io.BytesIO()
    soundfile.write(raw, speech, 8000, "ULAW", format="RAW")
    with session(server) as live:
        live.send({"type": "session.update", "session": beta})
        audio = live.recv().session.audio.input
        assert (audio.format.type, audio.transcription.languages) == ("audio/pcmu", ["en"])
        assert audio.turn_detection.silence_duration_ms == 700
        speak(live, raw.getvalue())
        assert until(live)[-1].transcript == WINDOW


@pytest.mark.parametrize(
    ("audio", "cause"),
    [
        ({"input_audio_format": "opus"}, "must be one of pcm16"),
        ({"input_audio_format": "pcm16", **settings(format={"type": "audio/pcmu"})}, "not both"),
        ({"input_audio_format": "pcm16", "sample_rate": 16_000}, "no setting “sample_rate”"),
        ({"audio": {"format": {"type": "audio/pcmu"}}}, "no setting “format”"),
        ({"input_audio_transcription": {"sampleRate": 8000}}, "no setting “sampleRate”"),
        (settings(encoding="mulaw"), "no setting “encoding”"),
        (settings(format={"type": "audio/pcm", "channels": 2}), "no setting “channels”"),
        (settings(turn_detection={"type": "none"}), "must be null"),
    ],
)
def test_no_field_about_the_audio_is_ignored(server, audio, cause):
    with session(server, format={"type": "audio/pcm", "channels": 1}) as live:
        live.send({"type": "session.update", "session": audio})
        answer = live.recv()
        assert answer.type == "error"
        assert cause in answer.error.message


def test_switching_to_gpt_live_transcribe_leaves_turns_to_the_client_unless_it_asks(server):
    def detects_turns(**audio):
        live.session.update(session=settings(**audio))
        return live.recv().session.audio.input.turn_detection is not None

    model = {"model": "gpt-live-transcribe"}
    with session(server, transcription=model) as live:
        speak(live, with_pauses(["window"] * 2))
        live.input_audio_buffer.commit()
        assert until(live)[-1].transcript == f"{WINDOW} {WINDOW}"
    with session(server) as live:
        assert detects_turns(transcription=model, turn_detection={"type": "server_vad"})
        assert detects_turns(transcription=model)
    with client_of(server) as client, client.realtime.connect(**model) as live:
        assert live.recv().session.audio.input.turn_detection is None


def test_keywords_change_within_a_session(server):
    name = soundfile.read(
        io.BytesIO(NAME), samplerate=RATE, channels=1, format="RAW", subtype="PCM_16"
    )[0]
    with session(server) as live:
        speak(live, name)
        live.session.update(session=settings(transcription={"keywords": ["黎明"]}))
        speak(live, name)
        assert [until(live)[-1].transcript for _ in range(2)] == ["你好，李明。", "你好，黎明。"]


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        ({"type": "response.create"}, "takes no"),
        ({"type": "input_audio_buffer.append", "audio": "é!"}, "base64"),
        ({"type": "session.update", "session": {"type": "realtime"}}, "only transcribes"),
        (
            {"type": "session.update", "session": settings(transcription={"language": "fr"})},
            "No model",
        ),
        (
            {
                "type": "session.update",
                "session": settings(turn_detection={"silence_duration_ms": 1}),
            },
            "100 to",
        ),
        (
            {"type": "session.update", "session": settings(transcription={"keywords": [1]})},
            "strings",
        ),
    ],
)
def test_a_bad_event_is_answered_and_the_session_goes_on(server, event, cause):
    with session(server) as live:
        speak(live, silence(0.2))
        live.send(event | {"event_id": "mine"})
        (error,) = until(live, "error")
        assert (cause in error.error.message, error.error.event_id) == (True, "mine")
        speak(live, with_pauses(["window"]))
        assert until(live)[-1].transcript == WINDOW


def test_a_client_secret_opens_sessions_on_any_server_with_its_key_until_it_expires(options):
    def by_browser(server, secret):
        protocols = ["realtime", f"openai-insecure-api-key.{secret}"]
        with connect(f"ws://{server.http}/v1/realtime", subprotocols=protocols) as socket:
            return socket.subprotocol, json.loads(socket.recv())["session"]["audio"]

    security = Security(api_keys=["first", "second"])
    with (
        serve(["demo"], options, security=security) as server,
        client_of(server, "second") as client,
    ):
        asked = settings(turn_detection=None, transcription={"keywords": ["黎明"]})
        secret = client.realtime.client_secrets.create(session=asked, expires_after={"seconds": 60})
    assert secret.expires_at == pytest.approx(time.time() + 60, abs=30)
    with serve(["demo"], options, security=security) as server:
        assert by_browser(server, secret.value) == ("realtime", secret.session.audio.to_dict())
        with session(server, secret.value) as live:
            assert live.created.session.audio.input.turn_detection is None
        with client_of(server, secret.value) as client:
            for call in (client.models.list, client.realtime.client_secrets.create):
                with pytest.raises(openai.AuthenticationError):
                    call()
        _, payload, signature = secret.value.split(".")
        for changed in (
            f"ek_0.{payload}.{signature}",
            f"ek_1.{payload}A.{signature}",
            "ek_9.a.b",
            "x",
        ):
            with pytest.raises(InvalidStatus, match="401"):
                by_browser(server, changed)
        later = mock.Mock(time=lambda: secret.expires_at + 1)
        with (
            mock.patch.object(client_secrets, "time", later),
            pytest.raises(InvalidStatus, match="401"),
        ):
            by_browser(server, secret.value)
