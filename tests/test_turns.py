"""What a voice agent needs of a live stream: events, reasons, early finals and changes."""

import math
import queue
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from paraserve.audio.files import read_samples
from paraserve.audio.level import FRAME_SAMPLES
from paraserve.client import Config, Finalise, Hotword, LiveOptions, RawFormat, Reconfigure
from paraserve.errors import InvalidRequestError, OverloadedError
from paraserve.models.paraformer.streaming_step import StreamingParaformer
from paraserve.recognition.live import track
from paraserve.recognition.model_client import ModelClient
from support import RATE, TEXTS, chords, clip, finals, hiss, packets, pcm, silence, with_pauses

RAW, EVENTS = Config(raw=RawFormat()), LiveOptions(interim_results=False, speech_events=True)
NAME = pcm(np.append(read_samples(Path(__file__).parent / "audio/name.flac"), silence(1)))


def texts(updates):
    return [each.segment.text for each in updates]


def test_events_surround_each_sentence_whatever_the_packets(client):
    audio = pcm(np.concatenate([silence(1), with_pauses(["window"]), clip("tuhao")]))
    updates = list(client.stream([audio], RAW, EVENTS))
    kinds = ["speech-started", "speech-ended", "pause", "speech-started", "speech-ended", "end"]
    assert [each.event or each.ended_by for each in updates] == kinds
    started, ended, final = updates[:3]
    assert started.segment.start_seconds == pytest.approx(final.segment.start_seconds, abs=0.15)
    assert ended.segment.end_seconds == pytest.approx(final.segment.end_seconds, abs=0.2)
    assert 0 < started.processed_seconds - final.segment.start_seconds < 0.25
    assert list(client.stream(packets(audio, 333), RAW, EVENTS)) == updates


def test_music_starts_no_speech_and_events_come_only_on_request(client):
    assert not any(each.event for each in client.stream([pcm(chords(10))], RAW, EVENTS))
    assert not any(each.event for each in client.stream([pcm(clip("window"))], RAW))


@pytest.mark.parametrize(("level", "max_jobs"), [(0, 40), (0.01, 100)], ids=["silence", "hiss"])
def test_waiting_for_an_onset_takes_few_jobs(server, level, max_jobs):
    """Of 312 steps. A new hiss stands out at first, so its first two seconds are not spared."""

    def jobs():
        return server.metric("paraserve_batch_size_sum")

    before = jobs()
    assert list(server.client.stream(packets(pcm(hiss(10, level)), 640), RAW, EVENTS)) == []
    assert 0 < jobs() - before <= max_jobs


@pytest.mark.parametrize("noise", [0, 0.02])
def test_an_onset_is_reported_as_soon_as_its_audio_has_come(client, noise):
    for seconds in (1, 1.1, 1.2):
        samples = np.append(silence(seconds), clip("window"))
        audio = pcm(samples + hiss(len(samples) / RATE, noise))
        started, *_ = client.stream([audio], RAW, EVENTS)
        assert started.event == "speech-started"
        frames = math.ceil(round(started.processed_seconds * RATE) / FRAME_SAMPLES)
        outgoing = queue.Queue()
        outgoing.put(audio[: 2 * frames * FRAME_SAMPLES])
        updates = client.stream(iter(outgoing.get, None), RAW, EVENTS)
        assert next(updates) == started
        outgoing.put(None)
        list(updates)


def test_a_cut_for_length_is_no_end_of_speech(client):
    options = replace(EVENTS, max_sentence_ms=2500)
    updates = client.stream([pcm(clip("tuhao")[: 3 * RATE]), Finalise()], RAW, options)
    kinds = [each.event or each.ended_by for each in updates]
    assert kinds == ["speech-started", "length", "speech-ended", "request"]


def test_no_streaming_pass_runs_without_interims(client):
    with mock.patch.object(StreamingParaformer, "run") as run:
        assert texts(finals(client, [pcm(clip("tuhao"))], interim_results=False)) == [
            TEXTS["tuhao"]
        ]
    assert not run.called


@pytest.mark.parametrize("refused", [0, 1, math.inf])
def test_a_final_is_decoded_during_its_pause_with_the_same_result(client, refused):
    # The pause between the two is too short, so its early final is dropped.
    audio = pcm(np.concatenate([clip("window"), clip("tuhao"), silence(1)]))
    real_decode, calls = ModelClient.decode, []

    async def decode(model, samples, *arguments, optional=False):
        """Whether the engine has time does not depend on this machine."""
        calls.append((len(samples), optional))
        if optional and calls.count(calls[-1]) <= refused:
            raise OverloadedError("No time.")
        return await real_decode(model, samples, *arguments)

    options = {"interim_results": False, "end_silence_ms": 1000}
    with mock.patch.object(track, "gains_from_early_finals", return_value=False):
        plain = finals(client, [audio], **options)
    with (
        mock.patch.object(track, "gains_from_early_finals", return_value=True),
        mock.patch.object(ModelClient, "decode", decode),
    ):
        assert finals(client, [audio], **options) == plain
    assert [each.ended_by for each in plain] == ["pause"]
    assert len({length for length, _ in calls}) > 1
    assert all(optional for _, optional in calls) == (refused < math.inf)


def test_hotwords_change_from_that_point_and_one_that_cannot_be_spelled_is_skipped(client):
    changes = (
        Reconfigure([Hotword("黎明"), Hotword("饕餮")]),
        Reconfigure(end_silence_ms=500),
        Reconfigure([]),
    )
    results = finals(client, [NAME, *(part for change in changes for part in (change, NAME))])
    assert texts(results) == ["你好李明", "你好黎明", "你好黎明", "你好李明"]
    assert [[w.kind for w in each.warnings] for each in results] == [[], ["hotword"], [], []]


def test_the_pause_changes_from_that_point_whatever_the_packets(client):
    two = pcm(with_pauses(["window"] * 2))

    def heard(size):
        return finals(
            client, [*packets(two, size), Reconfigure(end_silence_ms=3000), *packets(two, size)]
        )

    assert [each.segment.text.count("window") for each in heard(999)] == [1, 1, 2]
    assert heard(999) == heard(len(two))
    with pytest.raises(InvalidRequestError, match="end_silence_ms must be"):
        finals(client, [Reconfigure(end_silence_ms=0)])


def test_packets_may_be_any_bytes_like_object(client):
    samples = np.frombuffer(pcm(clip("tuhao")), np.int16)
    first, second, third = np.array_split(samples, 3)
    sent = [bytearray(first), memoryview(second), np.repeat(third, 2)[::2]]
    assert finals(client, sent) == finals(client, [samples.tobytes()])
