"""Files as they really are: offset, joined, cut off, damaged, or with a wrong header."""

import io
import json
import math
import os
import threading

import av
import numpy as np
import openai
import pytest

from paraserve.audio.files import decode_file
from paraserve.audio.warnings import Warnings
from support import RATE, TEXTS, clip, encoded, finals, hiss, packets, paraserve, silence

A, B = clip("beijing"), clip("tuhao")
BOTH, A_SECONDS = TEXTS["beijing"] + TEXTS["tuhao"], len(A) / RATE
CODECS = {"mp3": "mp3", "mp4": "aac", "matroska": "aac", "webm": "libopus", "flac": "flac"}


def muxed(container, *tracks, default=0, video_seconds=0):
    """Each track is a list of samples, each with the second at which it starts."""
    file = io.BytesIO()
    with av.open(file, "w", container) as output:
        streams = [
            output.add_stream(CODECS[container], RATE, layout="mono", bit_rate=64_000)
            for _ in tracks
        ]
        for index, stream in enumerate(streams):
            stream.disposition = av.stream.Disposition.default.value * (index == default)
        if video_seconds:
            pictures = output.add_stream("mpeg4", 1, width=16, height=16)
            for _ in range(video_seconds):
                output.mux(pictures.encode(av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), "B"))))
            output.mux(pictures.encode(None))
        for stream, track in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(
                np.concatenate([s for s, _ in track])[None], "fltp", "mono"
            )
            frame.sample_rate, frame.pts = RATE, 0
            places = np.cumsum([0, *(len(samples) / RATE for samples, _ in track)])
            for packet in stream.encode(frame) + stream.encode(None):
                part = max(
                    0, np.searchsorted(places[:-1], float(packet.pts * packet.time_base)) - 1
                )
                shift = round((track[part][1] - places[part]) / packet.time_base)
                packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                output.mux(packet)
    return file.getvalue()


def starts_and_warnings(client, file, *, live=False):
    if live:
        updates = finals(client, packets(file, 997), raw=None)
        assert finals(client, [file], raw=None) == updates
        segments = [each.segment for each in updates if each.segment.text]
        warnings = [warning for each in updates for warning in each.warnings]
    else:
        transcript = client.recognize(file)
        segments, warnings = transcript.segments, transcript.warnings
    text = "".join(each.text for each in segments)
    return text, [each.start_seconds for each in segments], [each.kind for each in warnings]


def test_sound_that_starts_late_keeps_its_time(client):
    text, starts, warnings = starts_and_warnings(client, muxed("mp4", [(B, 5)], video_seconds=12))
    assert (text, starts, warnings) == (TEXTS["tuhao"], pytest.approx([5.25], abs=0.15), [])


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("container", ["matroska", "webm"])
def test_a_gap_keeps_later_times_and_is_reported(client, container, live):
    text, starts, warnings = starts_and_warnings(
        client, muxed(container, [(A, 0), (B, 10)]), live=live
    )
    assert (text, starts, warnings) == (BOTH, pytest.approx([0.25, 10.25], abs=0.2), ["missing"])


def test_the_default_track_is_taken(client):
    assert client.recognize(muxed("mp4", [(A, 0)], [(B, 0)], default=1)).text == TEXTS["tuhao"]


JOINED = {
    "mp3": lambda: muxed("mp3", [(A, 0)]) + muxed("mp3", [(B, 0)]),
    "ogg": lambda: encoded(A, format="OGG") + encoded(B, format="OGG"),
    "wav": lambda: encoded(A) + encoded(B, subtype="PCM_24"),
    "a wav in each packet": lambda: b"".join(map(encoded, np.array_split(np.append(A, B), 70))),
    "odd wavs": lambda: b"".join(encoded(s[: len(s) - 1 | 1], subtype="ULAW") for s in (A, B)),
}


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("kind", JOINED)
def test_joined_files_are_read_to_the_end(client, kind, live):
    assert starts_and_warnings(client, JOINED[kind](), live=live)[::2] == (BOTH, [])


@pytest.mark.parametrize("live", [False, True])
def test_a_stale_length_is_read_past(client, live):
    file = encoded(A[:RATE])[:44] + encoded(np.append(A, B))[44:]
    assert starts_and_warnings(client, file, live=live)[::2] == (BOTH, ["stale-length"])


@pytest.mark.parametrize(("container", "size"), [("mp3", 600), ("flac", 4000)])
def test_damage_is_read_past(client, container, size):
    file = bytearray(muxed(container, [(np.concatenate([A, hiss(7, 0.001), B]), 0)]))
    file[len(file) // 2 : len(file) // 2 + size] = bytes(size)
    text, starts, warnings = starts_and_warnings(client, bytes(file))
    assert (text, starts[-1]) == (BOTH, pytest.approx(A_SECONDS + 7.25, abs=0.3))
    assert set(warnings) in ({"damaged"}, {"missing"})


def with_a_hole(file, fill=bytes):
    """Overwrites the middle fifth."""
    size = len(file) // 5
    return file[: 2 * size] + fill(size) + file[3 * size :]


def decoded(file):
    """The seconds of audio, and the warnings."""
    warnings = Warnings()
    samples = sum(map(len, decode_file(io.BytesIO(file), None, warnings)))
    return samples / RATE, warnings.take(math.inf)


def noise(size):
    return np.random.default_rng(0).bytes(size)


@pytest.mark.parametrize("live", [False, True])
def test_words_after_a_hole_in_an_mp3_keep_their_times(client, live):
    file = muxed("mp3", [(np.concatenate([A, hiss(7, 0.001), B]), 0)])
    _, starts, _ = starts_and_warnings(client, file, live=live)
    assert starts_and_warnings(client, with_a_hole(file), live=live) == (
        BOTH,
        pytest.approx(starts, abs=0.1),
        ["damaged"],
    )


@pytest.mark.parametrize("fill", [bytes, noise])
def test_a_hole_is_reported_from_its_start_to_its_end(fill):
    file = muxed("mp3", [(hiss(10), 0)])
    seconds, (warning,) = decoded(with_a_hole(file, fill))
    assert (warning.kind, seconds) == ("damaged", pytest.approx(decoded(file)[0], abs=0.1))
    assert (warning.start_seconds, warning.end_seconds) == pytest.approx((4, 6), abs=0.2)


def test_a_hole_at_a_variable_bit_rate_is_no_cut_and_hides_none():
    """Silence takes few bytes, so this hole is far longer than the mean bit rate suggests."""
    samples = np.concatenate([hiss(5), silence(10), hiss(5)])
    file = with_a_hole(encoded(samples, format="MP3"))
    assert [each.kind for each in decoded(file)[1]] == ["damaged"]
    assert [each.kind for each in decoded(file[:-5000])[1]] == ["damaged", "cut-off"]


@pytest.mark.parametrize(("cut", "padding"), [(0, 0), (100, 0), (0, 100)])
def test_a_picture_between_joined_mp3_files_is_no_hole(cut, padding):
    file = muxed("mp3", [(hiss(2), 0)])
    first = file[: len(file) - cut] + bytes(padding)
    tag = b"ID3\3\0\0\0\2\0\0" + noise(2 << 14)
    assert decoded(first + tag + file) == (pytest.approx(4, abs=0.3), [])


@pytest.mark.parametrize("codec", ["OPUS", "VORBIS"])
def test_an_ogg_file_that_is_cut_inside_a_page_says_so(codec):
    file = encoded(hiss(10), format="OGG", subtype=codec)
    last_page, half = file.rindex(b"OggS"), len(file) // 2
    unfinished_download = file[:half] + bytes(half)
    cuts = [file[:end] for end in (half, last_page + 2, last_page + 28, -1)]
    for cut in (*cuts, unfinished_download, file + file[:half]):
        seconds, (warning,) = decoded(cut)
        assert (warning.kind, warning.start_seconds) == (
            "cut-off",
            pytest.approx(seconds, abs=0.01),
        )


@pytest.mark.parametrize("codec", ["OPUS", "VORBIS"])
def test_an_ogg_file_or_stream_that_just_ends_gets_no_warning(client, codec):
    file = encoded(np.concatenate([A, B, B]), format="OGG", subtype=codec)
    with_no_end_mark = file[: file.rindex(b"OggS")]
    for whole in (file, file + b"TAG" + bytes(125), with_no_end_mark):
        assert decoded(whole)[1] == []
    text, _, warnings = starts_and_warnings(client, file[:-100], live=True)
    assert (text.startswith(BOTH), warnings) == (True, [])


@pytest.mark.parametrize(
    "kind", ["WAV", "FLAC", "AIFF", "CAF", "AU", "W64", "RF64", "mp3", "webm", "matroska"]
)
def test_a_file_cut_in_half_says_so_and_a_whole_one_does_not(client, kind):
    samples = np.concatenate([A, B, B])
    file = encoded(samples, format=kind) if kind.isupper() else muxed(kind, [(samples, 0)])
    assert not client.recognize(file).warnings
    transcript = client.recognize(file[: len(file) // 2])
    assert transcript.text.startswith(TEXTS["beijing"])
    (warning,) = transcript.warnings
    assert (warning.kind, warning.start_seconds) == (
        "cut-off",
        pytest.approx(transcript.audio_seconds, abs=0.1),
    )
    if kind not in {"CAF", "W64"}:
        assert warning.end_seconds == pytest.approx(len(samples) / RATE, abs=0.2)


def test_a_header_alone_gives_an_empty_transcript(client):
    file = muxed("webm", [(B, 0)])
    transcript = client.recognize(file[: file.index(b"\x1f\x43\xb6\x75")])
    assert (transcript.text, [each.kind for each in transcript.warnings]) == ("", ["cut-off"])


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("kind", ["WAV", "FLAC"])
def test_channels_that_cancel_still_give_their_speech(client, kind, live):
    stereo = np.concatenate([np.stack([A, A], 1), np.stack([B, -B], 1)])
    assert starts_and_warnings(client, encoded(stereo, format=kind), live=live)[::2] == (BOTH, [])


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("kind", ["WAV", "AIFF"])
def test_floats_on_the_scale_of_integers_are_taken_as_that(client, kind, live):
    files = [encoded(B * scale, format=kind, subtype="FLOAT") for scale in (1, 32768)]
    plain, scaled = (starts_and_warnings(client, file, live=live) for file in files)
    assert scaled == plain
    assert plain[0] == TEXTS["tuhao"]


def test_the_client_reads_an_unbuffered_pipe_to_its_end(client):
    reading, writing = os.pipe()

    def write():
        with open(writing, "wb") as pipe:
            pipe.write(encoded(np.append(A, B)))

    threading.Thread(target=write).start()
    with open(reading, "rb", buffering=0) as pipe:
        assert client.recognize(pipe).text == BOTH


def test_openais_api_carries_warnings(server):
    client = openai.OpenAI(base_url=f"http://{server.http}/v1", api_key="none")
    create, file = client.audio.transcriptions.with_raw_response.create, encoded(A)[:50_000]
    assert create(model="demo", file=file).parse().warnings[0]["kind"] == "cut-off"
    header = create(model="demo", file=file, response_format="srt").headers["x-paraserve-warnings"]
    assert "cut off" in json.loads(header)[0]


def test_an_output_folder_takes_no_cut_off_or_changed_recording_for_done(server, tmp_path):
    (recordings := tmp_path / "in").mkdir()
    out, talk, whole = tmp_path / "out", recordings / "talk.wav", encoded(np.append(A, B))
    (recordings / "notes.xyz").touch()

    def run():
        status, _, errors = paraserve(
            "transcribe", recordings, "--server", server.address, "--output-dir", out
        )
        assert "notes.xyz" in errors
        return status, errors, {p.name: p.read_text().strip() for p in out.glob("talk*")}

    talk.write_bytes(whole[: 44 + 2 * len(A)])
    for _ in range(2):
        status, errors, saved = run()
        assert (status, "cut off" in errors, saved) == (
            1,
            True,
            {"talk.partial.txt": TEXTS["beijing"]},
        )
    talk.write_bytes(whole)
    assert run()[::2] == (0, {"talk.txt": BOTH})
    assert "Skipping 1 already" in run()[1]
    talk.write_bytes(encoded(B))
    os.utime(talk, (0, 0))
    assert run()[::2] == (0, {"talk.txt": TEXTS["tuhao"], "talk.txt.1.old": BOTH})


def test_a_short_call_can_be_had_as_a_dialogue(server):
    turns = [np.stack([A, 0 * A], 1), np.stack([0 * B, B], 1), np.stack([A, 0 * A], 1)]
    command = "transcribe", "-", "--server", server.address, "--format=dialogue"
    status, lines, _ = paraserve(*command, stdin=encoded(np.concatenate(turns)))
    first, second = f"Channel 1: {TEXTS['beijing']}", f"Channel 2: {TEXTS['tuhao']}"
    assert (status, lines) == (0, [first, second, first, ""])
