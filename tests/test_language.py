"""The second pass, the trail and the labels, over gRPC. A script stands in for Parakeet."""

import asyncio
import queue
from contextlib import closing
from dataclasses import dataclass, field, replace
from unittest import mock

import numpy as np
import openai
import pytest

from paraserve.client import Config, LiveOptions, RawFormat
from paraserve.messages.jobs import Tokens
from paraserve.models.parakeet.model import ParakeetTdt
from paraserve.recognition.language_trail import LanguageTrail
from paraserve.recognition.model_client import ModelClient
from paraserve.settings import Precision
from support import RATE, encoded, model_path, pcm, serve, silence

UNSURE = -0.6
BEEP_SECONDS = 0.8


@dataclass(frozen=True)
class Line:
    """What the model makes of one beep."""

    text: str
    score: float = -0.01
    held: dict[str, str] = field(default_factory=dict)
    """Its text when it is held to one language."""


ENGLISH = Line("please enter the number that you would like to call.")
SPANISH = Line("por favor ingrese el numero que desea llamar.", held={"en": "pour favour grease."})
DRIFTED = Line("por favor ingrese the number que desea.", UNSURE, {"es": SPANISH.text})
ANSWER = Line("tak.", UNSURE, {"en": "duck.", "es": "taco."})
TEN = Line("ten.")
NUMBER = Line("three hundred forty two.")
GARBLED = Line("pour autour nous allons tout figurer.", UNSURE)
LINES = [ENGLISH, SPANISH, DRIFTED, ANSWER, TEN, NUMBER, GARBLED]


@pytest.fixture(scope="module")
def server(options):
    options = replace(options, precision=Precision.FP32, vad="level")
    with serve([model_path("parakeet-tdt")], options) as running:
        yield running


@pytest.fixture
def runs(server):
    """Every utterance that the model is given."""
    given = []

    def run(model, batch):
        given.extend(batch)
        return [hear(each, model.description.vocabulary) for each in batch]

    with mock.patch.object(ParakeetTdt, "run", run):
        yield given


def beep(line):
    time = np.arange(round(BEEP_SECONDS * RATE)) / RATE
    return (np.sin(2 * np.pi * 400 * (LINES.index(line) + 1) * time) / 2).astype(np.float32)


def spoken(*lines, pause=1.5):
    parts = [part for line in lines for part in (beep(line), silence(pause))]
    return np.concatenate([silence(0.5), *parts])


def hear(utterance, vocabulary):
    samples = utterance.samples
    loud = np.abs(samples[: len(samples) // 160 * 160]).reshape(-1, 160).max(axis=1) > 0.2
    results = []
    for start, end in np.flatnonzero(np.diff(loud, prepend=False, append=False)).reshape(-1, 2):
        hertz = np.abs(np.fft.rfft(samples[start * 160 : end * 160], RATE)).argmax()
        line = LINES[round(hertz / 400) - 1]
        held = line.held.get(" ".join(utterance.languages))
        score = line.score / 8 if held else line.score
        results.append(tokens_of(held or line.text, score, start / 100, end / 100, vocabulary))
    return Tokens.join(results)


def tokens_of(text, score, start, end, vocabulary):
    pieces = [piece for word in text.split() for piece in ("▁" + word[0], *word[1:])]
    ids = np.tile(np.array([*map(vocabulary.index, pieces)])[:, None], 4)
    times = np.linspace(start, end, 3 * len(pieces))
    return Tokens(ids, np.full(ids.shape, score, np.float32), times)


def as_file(server, samples, **config):
    transcript = server.client.recognize(encoded(samples), Config(**config))
    return transcript.segments, transcript.warnings


def as_stream(server, samples, **config):
    config, options = Config(raw=RawFormat(), **config), LiveOptions(interim_results=False)
    updates = [*server.client.stream([pcm(samples)], config, options)]
    return [each.segment for each in updates], [w for each in updates for w in each.warnings]


both_ways = pytest.mark.parametrize("send", [as_file, as_stream])


def labelled(segments):
    return [(each.text, each.language) for each in segments]


@pytest.mark.parametrize("languages", [[], ["en"]])
def test_a_sure_sentence_takes_one_greedy_pass(server, runs, languages):
    transcript = server.client.recognize(encoded(spoken(ENGLISH)), Config(languages=languages))
    assert (transcript.text, transcript.language, transcript.warnings) == (ENGLISH.text, "en", ())
    assert [each.languages for each in runs] == [()]


@both_ways
@pytest.mark.parametrize("languages", [[], ["es"]])
def test_a_sentence_that_drifts_is_held_to_its_language(server, runs, send, languages):
    segments, warnings = send(server, spoken(DRIFTED), languages=languages)
    assert (labelled(segments), [*warnings]) == ([(SPANISH.text, "es")], [])


@both_ways
def test_a_clear_foreign_sentence_survives_with_its_own_label(server, runs, send):
    segments, warnings = send(server, spoken(ENGLISH, SPANISH), languages=["en"])
    assert labelled(segments) == [(ENGLISH.text, "en"), (SPANISH.text, "es")]
    (warning,) = warnings
    assert (warning.kind, warning.start_seconds) == ("language", segments[1].start_seconds)


@both_ways
def test_a_sentence_that_stays_unsure_gets_a_warning(server, runs, send):
    (segment,), (warning,) = send(server, spoken(GARBLED), languages=["fr"])
    assert (segment.text, warning.kind) == (GARBLED.text, "unsure")


def test_a_foreign_sentence_survives_a_second_pass_over_its_piece(server, runs):
    segments, _ = as_file(server, spoken(SPANISH, ANSWER), languages=["en"])
    assert segments[0].text == SPANISH.text
    assert [each.languages for each in runs] == [(), ("en", "es")]


def test_a_short_answer_keeps_to_a_stream_and_a_change_is_followed(server, runs):
    segments, _ = as_stream(server, spoken(ANSWER, ENGLISH, ANSWER, SPANISH, ANSWER, ANSWER))
    assert [each.text for each in segments] == [
        "tak.",
        ENGLISH.text,
        "duck.",
        SPANISH.text,
        "taco.",
        "taco.",
    ]
    assert [each.language for each in segments[1:]] == ["en", "en", "es", "es", "es"]


def test_it_keeps_to_the_earlier_pieces_of_a_recording(server, runs):
    segments, _ = as_file(server, spoken(*[SPANISH] * 25, *[ANSWER] * 50))
    assert sum(not each.languages for each in runs) >= 3
    assert {*labelled(segments[25:])} == {("taco.", "es")}


@both_ways
def test_each_channel_has_its_own_language(server, runs, send):
    tracks = np.stack([spoken(ENGLISH, ANSWER), spoken(SPANISH, ANSWER)], axis=1)
    config = Config(separate_channels=True)
    if send is as_file:
        segments = server.client.recognize(encoded(tracks), config).segments
    else:
        updates = server.client.stream([encoded(tracks)], config)
        segments = [each.segment for each in updates if each.is_final]
    assert [(each.channel, each.text) for each in segments[2:]] == [(1, "duck."), (2, "taco.")]


def test_a_call_learns_nothing_from_the_one_before(server, runs):
    as_file(server, spoken(SPANISH))
    assert as_file(server, spoken(ANSWER))[0][0].text == "tak."


def test_a_hint_is_neither_echoed_nor_contradicted_by_one_common_word(server, runs):
    (alone,), warnings = as_file(server, spoken(TEN), languages=["en"])
    assert (alone.language, warnings) == ("", ())
    segments, _ = as_file(server, spoken(TEN, ENGLISH, TEN), languages=["en"])
    assert [each.language for each in segments] == ["en"] * 3


def test_the_transcript_has_the_language_that_was_spoken_longest(server, runs):
    assert server.client.recognize(encoded(spoken(ENGLISH, SPANISH, SPANISH))).language == "es"


def test_openai_reports_what_was_spoken_and_not_the_hint(server, runs):
    client = openai.OpenAI(base_url=f"http://{server.http}/v1", api_key="none")
    for samples, name, codes in ((spoken(ENGLISH), "english", ["en"]), (silence(1), "unknown", [])):
        result = client.audio.transcriptions.create(
            model="whisper-1", file=encoded(samples), language="de", response_format="verbose_json"
        )
        assert result.language == name
        assert result.to_dict()["languages"] == [{"code": each} for each in codes]


@both_ways
def test_written_numbers_go_by_the_language_that_was_found(server, runs, send):
    segments, warnings = send(server, spoken(NUMBER, SPANISH, SPANISH), written_numbers=True)
    assert segments[0].text == "342."
    (warning,) = warnings
    assert warning.message.startswith("written_numbers does nothing for es")


def test_a_language_with_no_word_list_gets_a_warning(server, runs):
    _, warnings = as_file(server, spoken(ENGLISH), languages=["en", "mt"])
    assert [(each.kind, "no word list for mt" in each.message) for each in warnings] == [
        ("option", True)
    ]


@pytest.mark.parametrize(("pause", "tail"), [(0, 0.4), (0.4, 0)])
def test_only_audio_that_stops_short_gets_a_tail(server, runs, pause, tail):
    samples = spoken(ENGLISH, pause=pause)
    as_file(server, samples)
    assert len(runs[0].samples) == len(samples) + tail * RATE


@pytest.mark.parametrize(
    ("score", "after", "added"),
    [
        (-1.2, silence(0), ""),
        (-1.2, silence(0.6), ""),
        (-0.1, silence(0), " two"),
        (-1.2, beep(TEN) / 20, " two"),
    ],
    ids=["at the end", "in silence", "sure", "softly spoken"],
)
def test_only_an_unsure_word_with_no_sound_is_dropped(server, score, after, added):
    samples = spoken(ENGLISH, pause=0)
    end = len(samples) / RATE
    samples = np.append(samples, after)

    def run(model, batch):
        vocabulary = model.description.vocabulary
        late = tokens_of("two", score, end, end + 0.3, vocabulary)
        return [Tokens.join([hear(each, vocabulary), late]) for each in batch]

    with mock.patch.object(ParakeetTdt, "run", run):
        transcript = server.client.recognize(encoded(samples))
    assert transcript.text == ENGLISH.text + added
    assert transcript.segments[-1].end_seconds <= len(samples) / RATE


def test_an_unsure_answer_takes_the_tail_that_the_model_is_surest_with(server):
    samples = spoken(ANSWER, pause=0)
    by_tail = {0: ("tak.", -0.5), 0.4: ("tack.", -0.6), 0.8: ("thanks.", -0.1)}

    def run(model, batch):
        tails = [(len(each.samples) - len(samples)) / RATE for each in batch]
        return [tokens_of(*by_tail[each], 0.5, 1.2, model.description.vocabulary) for each in tails]

    with mock.patch.object(ParakeetTdt, "run", run):
        assert server.client.recognize(encoded(samples)).text == "thanks."


@pytest.mark.parametrize(("line", "passes"), [(SPANISH, [()]), (DRIFTED, [(), ("es",)])])
def test_an_interim_is_held_only_where_it_drifts(server, runs, line, passes):
    real_submit, sent = ModelClient.submit, queue.Queue()

    def never_refused(model, work, **options):
        return real_submit(model, work, **options | {"optional": False})

    sent.put(pcm(spoken(line, pause=0.1)))
    config = Config(raw=RawFormat(), languages=["es"])
    with (
        mock.patch.object(ModelClient, "submit", never_refused),
        closing(server.client.stream(iter(sent.get, None), config)) as updates,
    ):
        try:
            interim = next(updates)
            assert [each.languages for each in runs] == passes
        finally:
            sent.put(None)
    assert (interim.segment.text, interim.is_final) == (SPANISH.text, False)


def test_the_trail_follows_the_audio_whatever_finishes_first():
    async def main():
        trail, found, first_may_finish = LanguageTrail(), {}, asyncio.Event()

        async def piece(name, language):
            with trail.next_place() as place:
                if name == "slow":
                    await first_may_finish.wait()
                if name == "failing":
                    raise ValueError
                place.leave(language)
                if name == "last":
                    first_may_finish.set()
                found[name] = await place.earlier()

        pieces = {"slow": "fr", "failing": "de", "short": "", "change": "it", "last": ""}
        await asyncio.gather(*map(piece, pieces, pieces.values()), return_exceptions=True)
        return found

    assert asyncio.run(main()) == {"slow": "", "short": "fr", "change": "fr", "last": "it"}
