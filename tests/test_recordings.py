"""Recordings of every length, through gRPC."""

import itertools
from unittest import mock

import numpy as np
import pytest

from paraserve.client import Config, RawFormat
from paraserve.models.paraformer.offline import OfflineParaformer
from paraserve.text.words import join
from support import (
    CLIPS,
    RATE,
    TEXTS,
    all_speech,
    chords,
    clip,
    encoded,
    hiss,
    model_path,
    pcm,
    serve,
    share_on_time,
    silence,
    single_words,
    spliced,
    with_pauses,
    words_of,
)

MODELS = pytest.mark.parametrize("model", ["demo", "demo-streaming"])


@MODELS
@pytest.mark.parametrize("name", TEXTS)
def test_the_bundled_clips_are_heard_right(client, model, name):
    transcript = client.recognize(CLIPS / f"{name}.flac", Config(model))
    assert (transcript.text, transcript.model) == (TEXTS[name], model)
    assert transcript.audio_seconds == len(clip(name)) / RATE


def pieces_given(client, samples, config=Config()):
    """The transcript, and the seconds in each piece that the model was given."""
    with mock.patch.object(
        OfflineParaformer, "run", autospec=True, side_effect=OfflineParaformer.run
    ) as run:
        transcript = client.recognize(encoded(samples), config)
    return transcript, [
        len(each.samples) / RATE for call in run.call_args_list for each in call.args[1]
    ]


def test_a_short_clip_reaches_the_model_whole_and_comes_back_as_turns(client):
    samples = with_pauses(["beijing", "tuhao"], 2)[:-7]
    transcript, pieces = pieces_given(client, samples)
    assert pieces == [len(samples) / RATE]
    assert [each.text for each in transcript.segments] == [TEXTS["beijing"], TEXTS["tuhao"]]


def test_a_long_recording_is_packed_into_long_pieces_without_its_music(client):
    # Silero can take the first notes of chords at a voice's pitch for a word, so these are higher.
    period = np.concatenate(
        [silence(0.5), clip("tuhao"), silence(0.5), chords(36)[::4] / 4, silence(0.5)]
    )
    transcript, pieces = pieces_given(client, np.tile(period, 12), Config(word_times=True))
    assert len(pieces) <= 4
    assert max(pieces) <= 20
    assert sum(pieces) < 12 * (len(clip("tuhao")) / RATE + 1.5)
    assert [TEXTS["tuhao"] in each.text for each in transcript.segments] == [True] * 12
    assert [each.kind for each in transcript.warnings] == ["not-speech"] * 12
    starts = [each.words[0].start_seconds for each in transcript.segments]
    np.testing.assert_allclose(starts, np.arange(12) * len(period) / RATE + 0.75, atol=0.15)


def test_a_sentence_is_punctuated_across_a_breath_and_ends_its_segment(client):
    words = single_words()
    parts = words["三"], silence(0.8), words["五"], silence(1.5), clip("mixed")
    plain, punctuated = (
        [each.text for each in client.recognize(encoded(np.concatenate(parts)), config).segments]
        for config in (Config(), Config(punctuation=True))
    )
    assert plain == ["三", "五", TEXTS["mixed"]]
    assert punctuated[:3] == ["三五。", "欢迎朋友 good morning，请打开窗户。", "play music。"]


def test_a_number_is_never_made_across_a_long_pause(client):
    words = single_words()
    samples = np.concatenate([words["三"], words["百"], silence(2), words["五"], words["千"]])
    transcript = client.recognize(encoded(samples), Config(written_numbers=True))
    assert [each.text for each in transcript.segments] == ["300", "5000"]


@MODELS
def test_a_long_upload_comes_back_in_order_on_its_own_clock(client, server, model):
    names = ["beijing", "hello", "tuhao", "mixed", "digits-zh"] * 6
    wav = encoded(with_pauses(names))
    uploads = server.metric("paraserve_requests_total", method="UploadAndRecognize")
    transcript = client.recognize(wav, Config(model, word_times=True))
    assert server.metric("paraserve_requests_total", method="UploadAndRecognize") == uploads + 1
    assert [segment.text for segment in transcript.segments] == [TEXTS[name] for name in names]
    assert transcript.text == join(TEXTS[name] for name in names)
    assert transcript.segments[-1].words[-1].end_seconds == pytest.approx(
        transcript.audio_seconds - 1.25, abs=0.3
    )


@MODELS
def test_speech_with_no_pause_loses_and_doubles_no_word(by_level, model):
    client = by_level.client
    samples, words, _ = spliced(4, 200, [0.05, 0.1, 0.15])
    segments = client.recognize(encoded(samples), Config(model, word_times=True)).segments
    assert len(segments) >= 3
    assert [word.text for word in words_of(segments)] == words


@MODELS
def test_word_starts_are_within_150_ms(client, model):
    shares = []
    for seed in range(10):
        samples, words, starts = spliced(seed, 20, [0, 0.03, 0.1, 0.3, 1.0])
        segments = client.recognize(encoded(samples), Config(model, word_times=True)).segments
        shares.append(share_on_time(words_of(segments), words, starts))
    assert np.mean(shares) >= 0.95


@pytest.mark.parametrize("name", ["demo", "2024-timing", "funasr-layout", "streaming"])
def test_word_times_rise_and_stay_inside_the_audio(options, name):
    with serve([model_path(name)], options) as server:
        transcript = server.client.recognize(encoded(all_speech()), Config(word_times=True))
    words = words_of(transcript.segments)
    assert join(word.text for word in words) == transcript.text
    times = [0, *(time for word in words for time in (word.start_seconds, word.end_seconds))]
    assert all(a <= b for a, b in itertools.pairwise([*times, transcript.audio_seconds]))
    assert all(0 < word.confidence <= 1 for word in words)


@pytest.mark.parametrize("count", [0, 1, 13, 399, 400, 1600, 10 * RATE, 45 * RATE])
@pytest.mark.parametrize("level", [0, 0.05])
def test_tiny_silent_and_steady_audio_gives_no_text(client, count, level):
    samples = hiss(45, level)[:count]
    for audio, raw in ((encoded(samples), None), (pcm(samples), RawFormat())):
        transcript = client.recognize(audio, Config(raw=raw))
        assert (transcript.text, transcript.segments) == ("", [])
        assert transcript.audio_seconds == count / RATE


def test_every_word_alone_with_no_silence_around_it_counts_as_speech(client):
    for word, samples in single_words().items():
        assert client.recognize(encoded(samples)).text == word


def test_a_quiet_talker_is_heard(client):
    assert client.recognize(encoded(clip("tuhao") * 0.01)).text == TEXTS["tuhao"]
