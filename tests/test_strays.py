"""Sound that the VAD misses, or that the model gives no words for, ends as text or as a warning."""

import json
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from paraserve.api.compat import warning_headers
from paraserve.audio.level import FRAME_SAMPLES, find_sound
from paraserve.audio.warnings import warning as new_warning
from paraserve.client import Config, Finalise
from paraserve.messages.jobs import Sound, Tokens
from paraserve.models.paraformer.offline import OfflineParaformer
from paraserve.recognition.losses import warn_of_losses
from paraserve.recognition.model_client import ModelClient, ServedModel
from paraserve.recognition.pieces import Piece
from paraserve.recognition.strays import Strays
from paraserve.text.words import Spelling, join
from support import (
    RATE,
    TEXTS,
    chords,
    clip,
    encoded,
    finals,
    hiss,
    packets,
    pcm,
    serve,
    silence,
    single_words,
)


@pytest.fixture
def deaf_to_whispers():
    """Silero is given silence in place of anything as quiet as `whisper`."""
    real_submit = ModelClient.submit

    def submit(model, work, *arguments, **options):
        if isinstance(work, Sound):
            peaks = np.abs(work.samples[64:]).reshape(-1, 512).max(axis=1)
            work = replace(work, gains=work.gains * (peaks > 0.021))
        return real_submit(model, work, *arguments, **options)

    with mock.patch.object(ModelClient, "submit", submit):
        yield


def whisper(samples):
    return samples / np.abs(samples).max() * 0.02


def model_gives(change):
    real_run = OfflineParaformer.run
    return mock.patch.object(
        OfflineParaformer, "run", lambda *arguments: [*map(change, real_run(*arguments))]
    )


def both_ways(client, samples):
    """The text and the warnings, as a file and then live."""
    transcript, updates = client.recognize(encoded(samples)), finals(client, [pcm(samples)])
    live_text = join(each.segment.text for each in updates)
    live_warnings = [warning for each in updates for warning in each.warnings]
    return [(transcript.text, [*transcript.warnings]), (live_text, live_warnings)]


def as_piece(samples, speech=0):
    sound = find_sound(samples)
    positions = np.arange(len(sound)) * FRAME_SAMPLES
    return Piece(samples, np.full(len(sound), speech, np.float32), sound, positions)


@pytest.mark.usefixtures("deaf_to_whispers")
@pytest.mark.parametrize(("before", "after"), [(0, 0), (0.5, 1), (5, 15), (50, 3)])
def test_speech_that_the_vad_misses_is_decoded(client, before, after):
    samples = np.concatenate([silence(before), whisper(clip("tuhao")), silence(after)])
    assert both_ways(client, samples) == [(TEXTS["tuhao"], [])] * 2


@pytest.mark.usefixtures("deaf_to_whispers")
def test_unsure_words_in_it_become_a_warning(client):
    samples = np.concatenate([silence(5), whisper(clip("tuhao")), silence(15)])
    with model_gives(lambda tokens: replace(tokens, scores=tokens.scores - 1)):
        results = both_ways(client, samples)
    for text, (warning,) in results:
        assert (text, warning.kind) == ("", "not-speech")
        span = warning.start_seconds, warning.end_seconds - len(clip("tuhao")) / RATE
        assert span == pytest.approx((5.2, 4.8), abs=0.2)


@pytest.mark.usefixtures("deaf_to_whispers")
def test_it_keeps_its_place_and_leaves_the_speech_around_it_alone(client):
    names = ["beijing", "tuhao", "hello", "tuhao"] * 4
    loud = [clip(name) * (name != "tuhao") for name in names]
    mixed = [whisper(clip(name)) if name == "tuhao" else clip(name) for name in names]
    without, samples = (
        np.concatenate([part for each in clips for part in (each, silence(2.5))])
        for clips in (loud, mixed)
    )
    *reports, last = client.recognize_with_progress(encoded(samples), Config(word_times=True))
    segments = last.transcript.segments
    assert [each.text for each in segments] == [TEXTS[name] for name in names]
    assert [segment for each in reports for segment in each.segments] == segments
    assert client.recognize(encoded(without), Config(word_times=True)).segments == segments[::2]

    live = finals(client, [pcm(samples)])
    assert [each.segment.text for each in live] == [TEXTS[name] for name in names]
    assert finals(client, packets(pcm(samples), 1234)) == live


@pytest.mark.usefixtures("deaf_to_whispers")
@pytest.mark.parametrize("model", ["demo", "demo-streaming"])
def test_it_answers_a_request_for_a_final(client, model):
    sent = [pcm(whisper(clip("tuhao"))[:-7]), Finalise()] * 2
    results = [(each.segment.text, each.ended_by) for each in finals(client, sent, model)]
    assert results == [(TEXTS["tuhao"], "request")] * 2


@pytest.mark.parametrize(("repeats", "after"), [(30, 15), (16, 1)])
def test_a_rattle_that_the_vad_loses_is_reported_whatever_follows(client, repeats, after):
    rattle = np.tile(clip("digits-zh")[31040:34496], repeats)
    for text, (warning,) in both_ways(client, np.append(rattle, silence(after))):
        assert warning.kind == "not-speech"
        assert warning.start_seconds <= (len(text) + 1) * 3456 / RATE
        assert warning.end_seconds == pytest.approx(len(rattle) / RATE, abs=0.1)


def test_one_word_that_the_model_misses_is_reported(client):
    samples = np.concatenate([silence(1), single_words()["三"], silence(1)])
    with model_gives(lambda _: Tokens.join([])):
        results = both_ways(client, samples)
    for text, (warning,) in results:
        assert (text, warning.kind) == ("", "no-words")
        assert warning.start_seconds == pytest.approx(1, abs=0.2)


def test_speech_with_no_words_is_tried_again_with_less_silence(client):
    samples = np.concatenate([silence(2), clip("tuhao"), silence(2)])
    expected = client.recognize(encoded(samples), Config(word_times=True))
    results = iter([Tokens.join([])])
    with model_gives(lambda tokens: next(results, tokens)):
        transcript = client.recognize(encoded(samples), Config(word_times=True))
    assert (transcript.text, transcript.warnings) == (TEXTS["tuhao"], ())
    (segment,) = transcript.segments
    assert segment.start_seconds == pytest.approx(expected.segments[0].start_seconds, abs=0.1)


def test_a_sentence_that_the_model_misses_after_a_pause_is_reported(client):
    samples = np.concatenate([clip("tuhao"), silence(1.5), single_words()["三"], silence(0.5)])
    with model_gives(lambda tokens: tokens.split(len(TEXTS["tuhao"]))[0]):
        transcript = client.recognize(encoded(samples))
    (warning,) = transcript.warnings
    assert (transcript.text, warning.kind) == (TEXTS["tuhao"], "no-words")
    assert warning.start_seconds == pytest.approx(len(clip("tuhao")) / RATE + 1.5, abs=0.2)


@pytest.mark.parametrize(("volume", "spans"), [(1, [(0.7, 2.2)]), (0, [])])
def test_sound_with_no_token_inside_a_word_is_reported(volume, spans):
    digit = single_words()["三"][: RATE // 5]
    middle = np.resize(digit, RATE * 3 // 2) * volume
    piece = as_piece(np.concatenate([silence(0.5), digit, middle, digit, silence(0.2)]), speech=0.5)
    times = np.array([0.5, 0.6, 0.7, 2.2, 2.3, 2.4])
    tokens = Tokens(np.zeros((2, 4), np.int64), np.zeros((2, 4), np.float32), times)
    warnings = warn_of_losses(piece, tokens, [Spelling("52", 0, 1, space_before=False)])
    assert [(each.start_seconds, each.end_seconds) for each in warnings] == spans


@pytest.mark.parametrize(("speech", "kinds"), [(0.95, ["no-words"]), (0.5, [])])
def test_sure_speech_that_barely_stands_out_is_reported(speech, kinds):
    piece = replace(as_piece(hiss(0.5), speech), sound=np.arange(25) // 5 == 2)
    assert [each.kind for each in warn_of_losses(piece, Tokens.join([]), [])] == kinds


def test_steady_noise_and_clicks_give_nothing(client):
    samples = np.concatenate([silence(2), hiss(0.01, 0.3), silence(3), hiss(10)])
    assert both_ways(client, samples) == [("", [])] * 2


def test_long_music_is_held_in_parts_however_it_arrives():
    whole = as_piece(np.concatenate([silence(3), chords(45), silence(2), chords(1), silence(1)]))

    def spans(size):
        strays = Strays()
        parts = (whole[start : start + size] for start in range(0, len(whole), size))
        found = [each for part in parts for each in strays.push(part)] + strays.flush()
        return [each.seconds(slice(0, len(each))) for each in found]

    expected = spans(len(whole))
    assert spans(7) == expected
    assert max(end - start for start, end in expected) <= 10
    times = whole.positions[whole.sound] / RATE
    assert all(any(start <= time < end for start, end in expected) for time in times)


@pytest.mark.parametrize("name", ["window", "digits-zh", "mixed"])
def test_a_word_that_a_stream_carries_over_a_cut_is_neither_doubled_nor_missed(client, name):
    audio = [pcm(np.concatenate([silence(0.5), clip(name), silence(1.5)]))]
    whole = finals(client, audio, "demo-streaming")
    cut = finals(client, audio, "demo-streaming", max_sentence_ms=1000)
    assert len(cut) > len(whole)
    assert letters(cut) == letters(whole)
    assert not any(each.warnings for each in cut)


def letters(updates):
    return "".join(each.segment.text for each in updates).replace(" ", "")


@pytest.mark.usefixtures("deaf_to_whispers")
def test_it_keeps_its_place_with_a_model_that_has_no_word_times(options):
    real_init = ServedModel.__init__

    def init(served, engine, description):
        real_init(served, engine, replace(description, word_times=False))

    parts = clip("beijing"), silence(2), whisper(clip("tuhao")), silence(2), clip("hello")
    with mock.patch.object(ServedModel, "__init__", init), serve(["demo"], options) as server:
        text = server.client.recognize(encoded(np.concatenate(parts))).text
    assert text == join(TEXTS[name] for name in ("beijing", "tuhao", "hello"))


def test_beeps_do_not_push_lost_speech_out_of_a_header():
    beeps = [new_warning("not-speech", start, start + 1) for start in range(0, 90, 3)]
    lost = new_warning("cut-off", 100, 110)
    messages = json.loads(warning_headers([*beeps, lost])["x-paraserve-warnings"])
    assert len(messages) == 20
    assert lost.message in messages
