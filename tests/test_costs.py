"""Each parser's work follows the size of its input. `make fuzz` runs these on new inputs."""

import json
import struct
import sys
import tracemalloc
from contextlib import suppress

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from paraserve.api.funasr.messages import Settings
from paraserve.api.http import page
from paraserve.api.openai import transcriptions as openai
from paraserve.api.parsing import load_json, settings_bytes
from paraserve.audio.pcm import PcmDecoder
from paraserve.audio.warnings import Warnings
from paraserve.audio.wav import NotPcmError
from paraserve.errors import ParaserveError
from paraserve.text.hotwords import Booster
from paraserve.text.numbers import write_numbers
from paraserve.text.words import Speller
from paraserve.types import Hotword
from paraserve.v1 import speech_pb2 as pb
from support import encoded, packets, silence

few = settings(max_examples=settings().max_examples // 4)
GROWTH = 8


def cost(parse, data):
    """The lines run and the bytes allocated. Any error but a refusal fails the test."""
    lines = allocated = before = 0

    def count(*_):
        nonlocal lines, allocated, before
        now, peak = tracemalloc.get_traced_memory()
        lines, allocated, before = lines + 1, allocated + peak - before, now
        tracemalloc.reset_peak()
        return count

    tracemalloc.start()
    sys.settrace(count)
    try:
        with suppress(ParaserveError, NotPcmError):
            parse(data)
    finally:
        sys.settrace(None)
        tracemalloc.stop()
    return lines, allocated


def assert_linear(parse, make, size):
    """Twice the growth leaves room for a logarithm; a square would need eight times."""
    cost(parse, make(size))  # Fills caches.
    (lines, allocated), large = cost(parse, make(size)), cost(parse, make(GROWTH * size))
    assert large[0] <= 2 * GROWTH * lines + 100
    assert large[1] <= 2 * GROWTH * allocated + 100_000


@pytest.mark.parametrize(
    "parse",
    [
        lambda data: [data[n:] for n in range(len(data))],
        lambda data: [a for a in data for _ in data],
    ],
)
def test_the_measure_catches_a_square(parse):
    with pytest.raises(AssertionError):
        assert_linear(parse, bytes, 100)


def chunk(name, body):
    return name + struct.pack("<I", len(body)) + body


WAV, OTHER_WAV = encoded(silence(0.001)), encoded(silence(0.001), 44_100)
WAV_PARTS = st.sampled_from(
    [WAV, OTHER_WAV, WAV[12:36], chunk(b"JUNK", b""), chunk(b"data", b"ab")]
)


@few
@given(
    st.sampled_from([WAV[:12], WAV[:36], WAV]),
    st.lists(WAV_PARTS | st.binary(max_size=12), min_size=1, max_size=3).map(b"".join),
    st.sampled_from([16, 1 << 20]),
)
@example(WAV, chunk(b"JUNK", b""), 1 << 20)
@example(WAV[:12], chunk(b"JUNK", b""), 16)
def test_wav(opening, unit, packet_bytes):
    def parse(data):
        decoder = PcmDecoder(None, Warnings())
        for packet in packets(data, packet_bytes):
            decoder.decode(packet)
        decoder.finish()

    assert_linear(parse, lambda n: opening + unit * (n // (len(unit) + 1)), 3000)


def test_audio_cannot_ask_for_a_new_resampler_every_few_bytes():
    with pytest.raises(ParaserveError, match="more than once a second"):
        PcmDecoder(None, Warnings()).decode((WAV + OTHER_WAV) * 20)
    joined = (encoded(silence(1)) + encoded(silence(1), 8000)) * 20
    assert len(PcmDecoder(None, Warnings()).decode(joined)) > 59 * 16_000


UNITS = st.text(' \t\n,:：#ab1黎ﷺ{}"', min_size=1, max_size=4)


@few
@given(UNITS, UNITS, UNITS)
@example("a", "\t", "b:1")
def test_hotword_lists(opening, unit, ending):
    def make(count):
        return opening + unit * count + ending

    assert_linear(lambda text: openai._read_hotwords([text]), make, 200)
    assert_linear(lambda text: Settings.read({"hotwords": text}), make, 200)
    assert_linear(lambda text: load_json(text, 10_000), make, 200)


@few
@given(st.text("abc黎 ﷺ", min_size=1, max_size=2))
@example("c")
def test_preparing_hotwords(unit):
    booster = Booster(["a@@", "b@@", "ab@@", "c@@", "a", "b", "c", "黎"], None)

    def make(count):
        return tuple(Hotword(first + unit * count) for first in "abc")

    assert_linear(booster._prepare, make, 6)


def test_the_largest_hotword_list_takes_little_more_than_its_text():
    booster = Booster([chr(0x4E00 + n) for n in range(100)], None)
    hotwords = tuple(
        Hotword(chr(0x4E00 + n) * 50 + chr(0x4E00 + m) * 50) for n in range(100) for m in range(10)
    )
    tracemalloc.start()
    booster.prepare(hotwords)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12 * 100 * len(hotwords)


@few
@given(st.floats(-2, 2), st.floats(-0.1, 0.1), st.sampled_from(["a", "word,", "黎", "", "x" * 50]))
@example(-1, -0.1, "word")
@example(0, 0, "word,")
@example(0.1, 0, "Dr.")
@example(0.1, 0, "3.")
def test_subtitles(step, acceleration, text):
    def make(count):
        times = [n * step + n * n * acceleration for n in range(count)]
        words = [
            {"text": text, "start_seconds": t, "end_seconds": t, "confidence": 1} for t in times
        ]
        segment = {"text": f"{text} " * count, "start_seconds": 0, "end_seconds": 1, "words": words}
        return json.dumps([segment]).encode()

    assert_linear(lambda body: page._render(body, "srt"), make, 70)


@few
@given(
    st.lists(
        st.sampled_from(
            ["one", "twenty", "hundred", "and", "point", "oh", "to", "一", "十", "万", "点"]
        ),
        min_size=1,
        max_size=3,
    )
)
def test_numbers(unit):
    def make(count):
        return Speller(unit * count).words(range(len(unit) * count), stop_at_end=False)

    assert_linear(write_numbers, make, 30)


@given(st.binary(min_size=1, max_size=12))
def test_any_bytes_are_sized_in_a_fixed_number_of_steps(unit):
    assert cost(settings_bytes, data := unit * 5000)[0] < 6000
    assert 0 <= settings_bytes(data) <= len(data)


@given(st.integers(0, 100_000), st.integers(0, 300))
def test_a_message_is_sized_without_its_audio(audio, hotwords):
    config = pb.RecognitionConfig(hotwords=[{"text": "ab", "weight": 1}] * hotwords)
    message = pb.RecognizeRequest(config=config, audio=bytes(audio)).SerializeToString()
    assert settings_bytes(message) == len(message) - audio
