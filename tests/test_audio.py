import io
import socket
import threading
from dataclasses import replace

import av
import numpy as np
import pytest
import soxr

from paraserve.audio.files import decode_file
from paraserve.audio.pcm import PcmDecoder
from paraserve.audio.warnings import Warnings
from paraserve.client import Config, Encoding, ParaserveError, RawFormat
from paraserve.errors import InvalidRequestError
from support import RATE, TEXTS, clip, encoded, finals, packets, pcm, silence, words_of

SPEECH = clip("tuhao")


def decoded(data, raw=None):
    return np.concatenate(list(decode_file(io.BytesIO(data), raw)))[:, 0]


def compressed(container, codec, rate, *, video=False, options=None, **metadata):
    file = io.BytesIO()
    with av.open(file, "w", container, options=options) as output:
        output.metadata.update(metadata)
        stream = output.add_stream(codec, rate, layout="mono")
        if video:
            pictures = output.add_stream("mpeg4", 5, width=16, height=16)
            picture = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))
            output.mux(pictures.encode(picture) + pictures.encode(None))
        frame = av.AudioFrame.from_ndarray(soxr.resample(SPEECH, RATE, rate)[None], "fltp", "mono")
        frame.sample_rate = rate
        output.mux(stream.encode(frame) + stream.encode(None))
    return file.getvalue()


def resampled(rate, **settings):
    return encoded(soxr.resample(SPEECH, RATE, rate), rate, **settings)


FILES = {
    **{
        name: lambda name=name: encoded(SPEECH, subtype=name)
        for name in ("PCM_U8", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ALAW", "IMA_ADPCM")
    },
    "extensible": lambda: resampled(48_000, format="WAVEX"),
    "rf64": lambda: encoded(SPEECH, format="RF64"),
    "8 kHz": lambda: resampled(8000, subtype="ULAW"),
    "192 kHz": lambda: resampled(192_000, format="FLAC"),
    "right channel only": lambda: encoded(np.stack([0 * SPEECH, SPEECH], 1)),
    "stereo flac": lambda: encoded(np.stack([0 * SPEECH, SPEECH], 1), format="FLAC"),
    "aiff": lambda: encoded(SPEECH, format="AIFF"),
    "vorbis": lambda: resampled(44_100, format="OGG"),
    "mp3": lambda: compressed("mp3", "mp3", 44_100),
    "mp3 with a tag that is not UTF-8": lambda: (
        compressed("mp3", "mp3", 44_100) + b"TAG" + "北京".encode("gbk").ljust(125, b"\0")
    ),
    "wav with a tag that is not UTF-8": lambda: compressed(
        "wav", "adpcm_ms", RATE, title="abcd"
    ).replace(b"abcd", "北京".encode("gbk")),
    "m4a": lambda: compressed("mp4", "aac", 44_100),
    "video": lambda: compressed("mp4", "aac", 44_100, video=True),
    "fragmented m4a": lambda: compressed("mp4", "aac", 44_100, options={"movflags": "empty_moov"}),
    "opus": lambda: compressed("ogg", "libopus", 48_000),
    "webm": lambda: compressed("webm", "libopus", 48_000),
}


@pytest.mark.parametrize("kind", FILES)
def test_every_format_gives_the_same_words(client, kind):
    transcript = client.recognize(FILES[kind]())
    assert transcript.text == TEXTS["tuhao"]
    assert transcript.audio_seconds == pytest.approx(len(SPEECH) / RATE, abs=0.15)


@pytest.mark.parametrize("kind", [kind for kind in FILES if kind not in {"m4a", "video"}])
def test_every_format_can_be_streamed_in_packets_of_any_size(client, kind):
    file = FILES[kind]()
    whole = finals(client, [file], raw=None)
    assert [each.segment.text for each in whole] == [TEXTS["tuhao"]]
    assert finals(client, [*packets(file[:90], 7), *packets(file[90:], 1013)], raw=None) == whole


@pytest.mark.parametrize("kind", ["opus", "webm", "mp3", "192 kHz"])
def test_a_compressed_stream_is_heard_before_it_ends(client, kind):
    file, heard = FILES[kind](), threading.Event()

    def microphone():
        yield file[: len(file) * 2 // 3]
        assert heard.wait(20)

    for _ in client.stream(microphone()):
        heard.set()


def test_a_file_that_cannot_be_streamed_says_so(client):
    file = compressed("mp4", "pcm_f32le", 48_000)
    with pytest.raises(ParaserveError, match="index at the end"):
        finals(client, packets(file, 4000), raw=None)


@pytest.mark.parametrize(
    ("encoding", "subtype"),
    [("mulaw", "ULAW"), ("alaw", "ALAW"), ("pcm16", "PCM_16"), ("float32", "FLOAT")],
)
def test_a_telephone_file_gives_the_same_words_and_times_by_every_entry(client, encoding, subtype):
    wav = resampled(8000, subtype=subtype)
    bare = wav[wav.index(b"data") + 8 :]
    raw, timed = RawFormat(Encoding(encoding), 8000), Config(word_times=True)
    expected = client.recognize(wav, timed)
    assert expected.text == TEXTS["tuhao"]
    assert client.recognize(bare, replace(timed, raw=raw)) == expected
    assert client.recognize(wav, replace(timed, raw=raw)) == expected
    for sent, declared in ((wav, None), (wav, raw), (bare, raw)):
        live = words_of(each.segment for each in finals(client, packets(sent, 333), raw=declared))
        assert live == words_of(expected.segments)


def call(repeats=1):
    agent = np.concatenate([clip("beijing"), silence(len(SPEECH) / RATE)])
    caller = np.concatenate([silence(len(clip("beijing")) / RATE), SPEECH])
    return np.tile(np.stack([agent, caller, 0 * agent], 1), (repeats, 1))


@pytest.mark.parametrize(("repeats", "format"), [(1, "WAV"), (6, "FLAC")])
def test_each_channel_can_have_its_own_transcript(client, repeats, format):
    file = encoded(soxr.resample(call(repeats), RATE, 44_100), 44_100, format)
    config = Config(separate_channels=True)
    transcript = client.recognize(file, config)
    assert transcript.channel_texts == (TEXTS["beijing"] * repeats, TEXTS["tuhao"] * repeats, "")
    turns = [(1, TEXTS["beijing"]), (2, TEXTS["tuhao"])] * repeats
    assert [(each.channel, each.text) for each in transcript.segments] == turns
    updates = client.stream(packets(file, 5001), config)
    assert [(u.segment.channel, u.segment.text) for u in updates if u.is_final] == turns
    assert not client.recognize(file).channel_texts


def test_two_people_talking_at_once_are_each_heard_as_if_alone(client):
    voices = [
        np.resize(np.append(each, silence(3)), 5 * RATE) for each in (clip("beijing"), SPEECH)
    ]
    config = Config("demo-streaming", RawFormat(channels=2), True, separate_channels=True)
    both = [u.segment for u in client.stream([pcm(np.stack(voices, 1))], config) if u.is_final]
    for channel, voice in enumerate(voices, 1):
        alone = [each.segment for each in finals(client, [pcm(voice)], "demo-streaming")]
        assert [replace(each, channel=0) for each in both if each.channel == channel] == alone


@pytest.mark.parametrize("length", [0, 0x7FFFF000, 0xFFFFFFFF, 10**8])
def test_a_wav_header_with_no_true_length_is_read_to_the_end(length):
    wav = encoded(SPEECH)
    np.testing.assert_array_equal(
        decoded(wav[:40] + length.to_bytes(4, "little") + wav[44:]), decoded(wav)
    )


def test_chunks_around_the_samples_are_not_audio():
    wav, tag = encoded(SPEECH), b"LIST" + (5).to_bytes(4, "little") + b"INFOx\0"
    np.testing.assert_array_equal(decoded(wav[:36] + tag + wav[36:] + tag), SPEECH)


def test_resampling_does_not_depend_on_packet_sizes():
    wav, decoder = resampled(44_100, subtype="PCM_24"), PcmDecoder(None, Warnings())
    parts = [decoder.decode(packet) for packet in packets(wav, 1001)]
    np.testing.assert_array_equal(np.concatenate([*parts, decoder.finish()])[:, 0], decoded(wav))


@pytest.mark.parametrize(
    ("audio", "raw", "cause"),
    [
        (b"<html>not found</html>" * 9, None, "cannot be decoded"),
        (pcm(SPEECH), None, "raw samples need their encoding"),
        (b"RIFF", None, "ends before its header"),
        (encoded(SPEECH, 8000), RawFormat(), "8000 Hz .* contradicts"),
        (encoded(SPEECH, format="FLAC"), RawFormat(), "FLAC.* not raw"),
        (np.float32([0, np.nan] * 50).tobytes(), RawFormat(Encoding.FLOAT32), "NaN"),
        ((SPEECH * 32768).tobytes(), RawFormat(Encoding.FLOAT32), "Divide them by 32768"),
        (pcm(SPEECH), RawFormat(Encoding.FLOAT32), "really float32"),
        (SPEECH.tobytes(), RawFormat(), "looks like float32"),
        (compressed("mp3", "mp3", 44_100), RawFormat(), "MP3.* not raw"),
        (
            compressed("mp3", "mp3", 44_100, options={"id3v2_version": "0"}),
            RawFormat(),
            "MP3.* not raw",
        ),
        (bytes(100), RawFormat(sample_rate=16), "sample rate is 16 Hz"),
        (bytes(100), RawFormat(channels=999), "999 channels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_audio_is_told_why(client, audio, raw, cause):
    with pytest.raises(ParaserveError, match=cause) as failure:
        client.recognize(audio, Config(raw=raw))
    assert failure.value.status == "INVALID_ARGUMENT"
    with pytest.raises(InvalidRequestError, match=cause):
        finals(client, packets(audio, 3200), raw=raw)


def test_half_a_sample_at_the_end_is_left_out(client):
    assert client.recognize(pcm(SPEECH) + b"\x01", Config(raw=RawFormat())).text == TEXTS["tuhao"]


def test_a_playlist_cannot_make_the_server_open_a_file_or_a_url(client, tmp_path, monkeypatch):
    (tmp_path / "private.wav").write_bytes(encoded(SPEECH))
    monkeypatch.chdir(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as mine:
        url = f"http://127.0.0.1:{mine.getsockname()[1]}/a.wav"
        hls = "#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:9,\n{}\n#EXT-X-ENDLIST\n"
        for script in ("ffconcat version 1.0\nfile {}\n", hls):
            for text in (script.format("private.wav"), script.format(url)):
                with pytest.raises(ParaserveError, match="cannot be decoded"):
                    client.recognize(text.encode())
                with pytest.raises(ParaserveError, match="cannot be decoded"):
                    finals(client, [text.encode()], raw=None)
        mine.setblocking(False)
        with pytest.raises(BlockingIOError):
            mine.accept()


@pytest.mark.parametrize("rate", [8000, 16_000, 44_100])
def test_a_packet_is_held_only_while_it_cannot_give_the_samples_wanted(rate):
    lazy, eager = PcmDecoder(None, Warnings()), PcmDecoder(None, Warnings())
    held, owed, blocks, expected = 0, 0, [], []
    for packet in packets(resampled(rate), 500):
        expected.append(eager.decode(packet))
        owed += len(expected[-1])
        if lazy.hold(packet, 4000):
            held += 1
            assert owed < 4000
        else:
            owed = 0
            blocks.append(lazy.decode(packet))
    assert held > 3 * len(blocks)
    whole = np.concatenate([*expected, eager.flush()])
    np.testing.assert_array_equal(np.concatenate([*blocks, lazy.flush()]), whole)
