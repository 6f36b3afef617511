import io

import av
import numpy as np
import pytest
import soxr

from paraserve.audio.files import decode_file
from paraserve.audio.pcm import PcmDecoder
from paraserve.client import Config, Encoding, ParaserveError, RawFormat
from support import RATE, TEXTS, clip, encoded, packets, pcm

SPEECH = clip("tuhao")


def decoded(data, raw=None):
    return np.concatenate(list(decode_file(io.BytesIO(data), raw)))[:, 0]


def compressed(container, codec, rate, **metadata):
    file = io.BytesIO()
    with av.open(file, "w", container) as output:
        output.metadata.update(metadata)
        stream = output.add_stream(codec, rate, layout="mono")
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
    "webm": lambda: compressed("webm", "libopus", 48_000),
}


@pytest.mark.parametrize("kind", FILES)
def test_every_format_gives_the_same_words(client, kind):
    transcript = client.recognize(FILES[kind]())
    assert transcript.text == TEXTS["tuhao"]
    assert transcript.audio_seconds == pytest.approx(len(SPEECH) / RATE, abs=0.15)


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
    wav, decoder = resampled(44_100, subtype="PCM_24"), PcmDecoder(None)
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
        (bytes(100), RawFormat(sample_rate=16), "sample rate is 16 Hz"),
        (bytes(100), RawFormat(channels=999), "999 channels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_audio_is_told_why(client, audio, raw, cause):
    with pytest.raises(ParaserveError, match=cause) as failure:
        client.recognize(audio, Config(raw=raw))
    assert failure.value.status == "INVALID_ARGUMENT"


def test_a_playlist_cannot_make_the_server_open_a_file(client, tmp_path, monkeypatch):
    (tmp_path / "private.wav").write_bytes(encoded(SPEECH))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ParaserveError, match="cannot be decoded"):
        client.recognize(b"ffconcat version 1.0\nfile private.wav\n")
