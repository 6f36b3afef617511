"""The endpointer's table in docs/architecture.md, row by row, and the tape beside it."""

import numpy as np
import pytest

from paraserve.recognition.live.endpointer import (
    Ended,
    Endpointer,
    LikelyEnd,
    Onset,
    Opened,
    Resumed,
    Skipped,
    State,
)
from paraserve.recognition.live.tape import Tape
from paraserve.types import LiveOptions

MS = 16
"""Samples in a millisecond."""
UNSURE, LIKELY, SURE = 0.5, 0.7, 0.9


def speech(ms, probability=UNSURE):
    return [probability] * (ms // 20)


def silence(ms):
    return speech(ms, 0)


def endpointer(*, vad_step=20 * MS, hidden_pause=0, early_finals=False, **options):
    """Its quietest point is the last one that it asks about."""
    return Endpointer(
        LiveOptions(**options),
        lambda _, last: last,
        vad_step=vad_step,
        hidden_pause=hidden_pause,
        early_finals=early_finals,
    )


def speaking(**options):
    """After a second of speech."""
    machine = endpointer(**options)
    machine.push(speech(1000, SURE))
    return machine


def ended(by, start, end, *, at, model_end=None, lookahead_end=None, speech_end=None):
    """From milliseconds."""
    positions = start, end, at, model_end or end, lookahead_end or end
    return Ended(by, *(each * MS for each in positions), speech_end and speech_end * MS)


def test_idle_silence_is_skipped_in_steps_half_a_second_behind():
    machine = endpointer()
    assert machine.push(silence(780)) == []
    assert machine.push(silence(320)) == [
        Skipped(0, 300 * MS, 800 * MS, last=False),
        Skipped(300 * MS, 600 * MS, 1100 * MS, last=False),
    ]
    assert (machine.state, machine.needed_from) == (State.IDLE, 600 * MS)


def test_speech_opens_a_sentence_half_a_second_earlier():
    machine = endpointer()
    machine.push(silence(1000))
    assert machine.push(speech(100, SURE)) == [
        Skipped(300 * MS, 500 * MS, 1020 * MS, last=True),
        Opened(500 * MS),
    ]
    assert machine.state is State.SPEAKING


@pytest.mark.parametrize(("probability", "ms"), [(SURE, 20), (LIKELY, 120)])
def test_the_first_sure_speech_is_an_onset(probability, ms):
    machine = endpointer(speech_events=True)
    outputs = machine.push(silence(200) + speech(100, LIKELY) + speech(300))
    assert not any(isinstance(each, Onset) for each in outputs)
    assert machine.push(speech(500, probability)) == [Onset(120 * MS, (600 + ms) * MS)]


def test_silence_in_a_sentence_is_a_pause_that_speech_ends():
    machine = speaking()
    assert (machine.push(silence(580)), machine.state) == ([], State.PAUSING)
    assert (machine.push(speech(20)), machine.state) == ([], State.SPEAKING)


@pytest.mark.parametrize(("pause_ms", "tail_ms"), [(600, 240), (200, 100)])
def test_an_end_is_likely_once_the_kept_tail_is_full(pause_ms, tail_ms):
    machine = speaking(early_finals=True, end_silence_ms=pause_ms)
    assert machine.push(silence(tail_ms - 20)) == []
    assert machine.push(silence(20)) == [LikelyEnd((1000 + tail_ms) * MS)]
    (end,) = machine.push(silence(pause_ms - tail_ms))
    assert end.model_end == (1000 + tail_ms) * MS


def test_speech_after_a_likely_end_resumes():
    machine = speaking(early_finals=True)
    outputs = machine.push(silence(300) + speech(100) + silence(300))
    assert outputs == [LikelyEnd(1240 * MS), Resumed(), LikelyEnd(1640 * MS)]


@pytest.mark.parametrize(("hidden_ms", "pause_ms"), [(0, 600), (80, 520)])
def test_a_pause_ends_the_sentence_and_leaves_its_last_200_ms(hidden_ms, pause_ms):
    machine = speaking(speech_events=True, hidden_pause=hidden_ms * MS)
    assert machine.push(silence(pause_ms - 20)) == []
    assert machine.push(silence(20)) == [
        ended("pause", 0, 800 + pause_ms, at=1000 + pause_ms, model_end=1240, speech_end=1000)
    ]
    assert machine.state is State.IDLE


@pytest.mark.parametrize(
    ("frames", "state", "lookahead_end"),
    [(speech(1000), State.SPEAKING, 2000), (speech(500) + silence(500), State.PAUSING, 1900)],
)
def test_a_cut_for_length_opens_the_next_sentence_in_the_same_state(frames, state, lookahead_end):
    machine = speaking(max_sentence_ms=2000)
    assert machine.push(frames) == [
        ended("length", 0, 1500, at=2000, lookahead_end=lookahead_end),
        Opened(1500 * MS, follows_cut=True),
    ]
    assert machine.state is state


def test_a_pause_wins_over_length():
    (end,) = speaking(max_sentence_ms=1600).push(silence(600))
    assert end.ended_by == "pause"


def test_an_onset_outlives_a_cut_for_length():
    machine = speaking(max_sentence_ms=2000, speech_events=True)
    cut, _, end = machine.push(speech(1200, SURE) + silence(600))
    assert (cut.speech_end, end.speech_end) == (None, 2200 * MS)


@pytest.mark.parametrize("reason", ["request", "end"])
@pytest.mark.parametrize("frames", [speech(100), silence(100)])
def test_finalise_ends_the_sentence_where_the_audio_is(frames, reason):
    machine = speaking()
    machine.push(frames)
    assert machine.finalise(1130 * MS, reason) == (None, ended(reason, 0, 1130, at=1130))
    # The VAD's next frame lies before the cut.
    assert (machine.push(speech(20)), machine.state) == ([], State.IDLE)
    assert machine.push(speech(20))[-1] == Opened(1130 * MS)


def test_finalise_is_answered_while_idle():
    machine = endpointer()
    machine.push(silence(1000))
    assert machine.finalise(1000 * MS, "request") == (
        Skipped(300 * MS, 1000 * MS, 1000 * MS, last=True),
        ended("request", 500, 1000, at=1000),
    )


def test_new_options_keep_the_state_and_withdraw_a_likely_end():
    machine = speaking(early_finals=True)
    assert machine.push(silence(300)) == [LikelyEnd(1240 * MS)]
    machine.configure(LiveOptions(end_silence_ms=400))
    assert machine.state is State.PAUSING
    assert machine.push(silence(100)) == [
        LikelyEnd(1200 * MS),
        ended("pause", 0, 1200, at=1400),
    ]


def test_no_decision_is_made_before_it_is_due_nor_depends_on_how_frames_arrive():
    rng = np.random.default_rng(0)
    frames = np.repeat(rng.choice([0, 0, UNSURE, SURE], 300), rng.integers(1, 40, 300)).tolist()
    options = {"vad_step": 32 * MS, "max_sentence_ms": 2000, "speech_events": True}
    machine, outputs = endpointer(**options), []
    for index, frame in enumerate(frames):
        due = machine.next_decision(index * 20 * MS)
        new = machine.push([frame])
        assert all(each.decided_at >= due for each in new if isinstance(each, Onset | Ended))
        outputs += new
    assert {each.ended_by for each in outputs if isinstance(each, Ended)} == {"pause", "length"}
    assert endpointer(**options).push(frames) == outputs


def test_what_was_read_from_the_tape_stays_as_it_was():
    samples, tape, parts = np.arange(200_000, dtype=np.float32), Tape(), []
    for start in range(0, len(samples), 5000):
        tape.append(samples[start : start + 5000])
        tape.append_probabilities([0] * 16)
        parts.append(tape.read(start, tape.end))
        tape.forget_before(tape.end)
    np.testing.assert_array_equal(np.concatenate(parts), samples)


def test_the_tape_gives_each_frame_its_probability_and_zero_until_it_is_judged():
    tape = Tape()
    tape.append(np.zeros(100 * MS, np.float32))
    tape.append_probabilities([0.125, 0.25, 0.5])
    tape.forget_before(30 * MS)
    assert tape.read_probabilities(30 * MS, 100 * MS).tolist() == [0.25, 0.5, 0, 0]
