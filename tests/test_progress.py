"""A recording's segments and progress, as they are ready."""

import asyncio
import json
import os
import pty
import re
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from unittest import mock

import numpy as np
import pytest

from paraserve.client import AsyncClient, Config
from paraserve.errors import InferenceError
from paraserve.models.paraformer.offline import OfflineParaformer
from paraserve.recognition.recording import reader, recording
from paraserve.tasks import gather
from support import (
    CLIPS,
    COMMAND,
    RATE,
    TEXTS,
    encoded,
    eventually,
    held_model,
    paraserve,
    silence,
    with_pauses,
)
from test_openai import client_of

SPEECH = with_pauses(["window", "beijing", "hello"] * 12)
LONG = encoded(SPEECH)


@pytest.mark.parametrize(
    "file",
    [LONG, encoded(SPEECH, format="MP3"), encoded(np.stack([SPEECH, np.roll(SPEECH, 40_000)], 1))],
    ids=["wav", "mp3", "stereo"],
)
def test_the_parts_add_up_to_recognizes_result(client, file):
    config = Config(word_times=True, punctuation=True, separate_channels=True)
    *parts, last = client.recognize_with_progress(file, config)
    assert last.transcript == client.recognize(file, config)
    assert sum(len(each.segments) for each in parts) == len(last.transcript.segments)
    fractions = [each.fraction for each in (*parts, last)]
    assert len(parts) > 4
    assert fractions == sorted(fractions)
    true = [each.processed_seconds / last.processed_seconds for each in (*parts, last)]
    assert fractions == pytest.approx(true, abs=0.1)


def test_progress_is_the_same_while_the_next_span_is_being_read(client):
    """The second span's read stops half-way, until the first span's pieces have been reported."""
    file = encoded(np.tile(SPEECH[: 25 * RATE], 4), format="MP3")
    with mock.patch.object(recording, "_MAX_PIECES_AHEAD", 0):
        one_by_one = [each for each in client.recognize_with_progress(file) if each.segments]
    reading, reported, real_check = threading.Event(), threading.Event(), reader.check_duration

    def check_duration(seconds, hours):
        if seconds > 80:
            reading.set()
            reported.wait(60)
        real_check(seconds, hours)

    with (
        mock.patch.object(reader, "check_duration", check_duration),
        mock.patch.object(recording.Recording, "_max_pieces_ahead", return_value=64),
        held_model(OfflineParaformer) as go,
    ):
        reports = client.recognize_with_progress(file)
        with ThreadPoolExecutor() as pool:
            first = pool.submit(next, reports)
            assert reading.wait(60)
            go.set()
            first.result()
        reported.set()
        assert [each for each in (first.result(), *reports) if each.segments] == one_by_one


def test_silence_is_progress_too(server):
    async def fractions():
        async with AsyncClient(server.address) as client:
            return [
                each.fraction
                async for each in client.recognize_with_progress(encoded(silence(300)))
            ]

    assert any(0.3 < each < 0.7 for each in asyncio.run(fractions()))


def failing_after_one_piece():
    real_run, first = OfflineParaformer.run, []

    def run(model, batch):
        first.extend(batch[: not first])
        if len(batch) > 1 or batch[0] is not first[0]:
            raise InferenceError("broken")
        return real_run(model, batch)

    return mock.patch.object(OfflineParaformer, "run", run)


def test_the_first_segments_arrive_before_a_later_failure(server):
    with failing_after_one_piece():
        reports = server.client.recognize_with_progress(LONG)
        assert next(reports).segments[0].text == TEXTS["window"]
        with pytest.raises(InferenceError, match="broken"):
            list(reports)
    eventually(lambda: server.metric("paraserve_saturation_ratio") == 0)


def test_a_step_that_fails_cancels_the_steps_beside_it():
    async def fail():
        raise InferenceError("broken")

    async def main():
        other = asyncio.get_running_loop().create_future()
        with pytest.raises(InferenceError):
            await gather([fail(), other])
        return other.cancelled()

    assert asyncio.run(main())


def test_openais_deltas_add_up_to_its_text_and_a_late_error_is_raised(server):
    with client_of(server) as client:
        create, asked = (
            client.audio.transcriptions.create,
            {"model": "demo", "file": ("a.wav", LONG)},
        )
        *deltas, done = create(**asked, stream=True)
        assert len(deltas) > 4
        assert "".join(each.delta for each in deltas) == done.text == create(**asked).text
        with failing_after_one_piece(), pytest.raises(Exception, match="broken"):
            list(create(**asked, stream=True))


def test_the_progress_bar_moves_within_one_file(server, tmp_path):
    (file := tmp_path / "a.wav").write_bytes(encoded(np.tile(SPEECH, 2)))
    bar_has_moved = threading.Event()
    real_hear = recording.Recording._hear

    async def hear(self, piece, trail):
        if piece.positions[0] > len(SPEECH):
            await asyncio.to_thread(bar_has_moved.wait, 60)
        return await real_hear(self, piece, trail)

    terminal, theirs = pty.openpty()
    command = [*COMMAND, "transcribe", f"--server={server.address}", file]
    environment = os.environ | {"TERM": "xterm"}
    shown = b""
    with (
        mock.patch.object(recording.Recording, "_hear", hear),
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs, env=environment),
    ):
        os.close(theirs)
        with suppress(OSError):
            while more := os.read(terminal, 1 << 16):
                shown += more
                if {*map(int, re.findall(rb"(\d+)%", shown))} - {0, 100}:
                    bar_has_moved.set()
    os.close(terminal)
    assert bar_has_moved.is_set()


def test_one_run_writes_several_formats_and_a_second_adds_only_what_is_missing(server, tmp_path):
    command = "transcribe", CLIPS / "window.flac", f"--server={server.address}"
    assert paraserve(*command, "--format=srt,json", f"--output-dir={tmp_path}")[0] == 0
    assert json.loads((tmp_path / "window.json").read_text())["text"] == TEXTS["window"]
    assert paraserve(*command, "--format=srt", "--format=text", f"--output-dir={tmp_path}")[0] == 0
    assert sorted(each.suffix for each in tmp_path.glob("window*")) == [".json", ".srt", ".txt"]
    assert "need --output-dir" in paraserve(*command, "--format=srt,json")[2]
