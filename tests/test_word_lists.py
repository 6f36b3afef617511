"""What the word lists decide: a text's language, a beam's spelling, and the letters in a gap."""

from types import SimpleNamespace

import numpy as np
import pytest

from paraserve.client import Hotword
from paraserve.models.parakeet.beam import Beam
from paraserve.models.parakeet.decoding import Decoder
from paraserve.models.parakeet.hold import Hold, TokenKinds
from paraserve.text.hotwords import Booster, pieces_of
from paraserve.text.identification import identify
from paraserve.text.languages import LANGUAGES
from paraserve.text.lexicon import Lexicon
from paraserve.text.words import Speller, sentence

BLANK = "<blank>"
# These make it a vocabulary that lacks ё and ς.
WITH_GAPS = ["<unk>", "ж", "λ"]


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("en", "Please hold while we try to connect you."),
        ("fr", "Pour commencer, nous allons configurer l'appareil."),
        ("es", "Por favor, marque el número que desea llamar."),
        ("pt", "Você não tem nenhuma mensagem nova."),
        ("ru", "Введите номер, который вы хотите набрать."),
        ("uk", "Введіть номер, який ви хочете набрати."),
        ("el", "Ο δρόμος είναι κλειστός σήμερα."),
        ("et", "Ma ei tea, kas ta on täna kodus."),
        ("mt", "Jien ma nafx jekk hu għadu hawn."),
    ],
)
def test_a_sentence_names_its_language_whatever_came_before(language, text):
    assert identify(text, tuple(LANGUAGES), usual="de") == (language, True)


@pytest.mark.parametrize(
    ("text", "usual", "language"),
    [("No.", "es", "es"), ("No.", "en", "en"), ("342.", "", ""), ("Спасибо.", "en", "ru")],
)
def test_a_short_answer_has_the_usual_language_unless_it_speaks_against_it(text, usual, language):
    assert identify(text, tuple(LANGUAGES), usual) == (language, False)


@pytest.mark.parametrize(("text", "language"), [("今天开 meeting", "zh"), ("hello there", "en")])
def test_mandarin_and_english_are_told_by_their_script(text, language):
    assert identify(text, ["zh", "en"]).language == language


def search(frames, languages, hotwords=()):
    """Each frame maps its candidates to their scores, best first."""
    vocabulary = [*dict.fromkeys(WITH_GAPS + [each for frame in frames for each in frame])]
    vocabulary = [*(each for each in vocabulary if each != BLANK), BLANK]
    ids = np.zeros((len(frames), 4), np.int64)
    scores = np.full(ids.shape, -99, np.float32)
    for row, frame in enumerate(frames):
        ids[row, : len(frame)] = [*map(vocabulary.index, frame)]
        scores[row, : len(frame)] = [*frame.values()]

    def step(feeds, into):
        rows = feeds["orders"][:, 2]
        return {"ids": ids[rows], "scores": scores[rows], "durations": scores[rows, :1]}, {}

    phrases = Booster(vocabulary, None).prepare(hotwords)[0] if hotwords else None
    hold = Hold(TokenKinds(vocabulary), Lexicon(languages)) if languages else None
    beam = Beam([*pieces_of(vocabulary[:-1]), ""], phrases, hold) if phrases or hold else None
    decoder = Decoder(SimpleNamespace(run=step), len(vocabulary) - 1, np.array([1]))
    (tokens,) = decoder.decode({"state": None}, np.array([len(frames)]), len(frames), [beam])
    return sentence(Speller(vocabulary).words(tokens.ids[:, 0].tolist(), stop_at_end=False))


DRIFTING = [{"▁nous": 0}, {"▁all": 0}, {"ow": -0.4, "ons": -1.5}, {"▁with": -0.5, "▁vite": -1.2}]


@pytest.mark.parametrize(
    ("languages", "text"),
    [([], "nous allow with"), (["fr"], "nous allons vite"), (["fr", "en"], "nous allow with")],
)
def test_a_near_tie_goes_to_the_word_of_a_given_language(languages, text):
    assert search(DRIFTING, languages) == text


def test_a_clearly_spoken_foreign_name_survives():
    frames = [{"▁это": 0}, {"▁Google": 0, "▁гугл": -12}, {"▁Da": -0.4, "▁да": -1.1}]
    assert search(frames, ["ru"]) == "это Google да"


@pytest.mark.parametrize("escape", [BLANK, "1", "."])
def test_a_foreign_word_never_becomes_a_number_or_nothing(escape):
    assert search([{"▁это": 0}, {"▁something": -0.6, escape: -0.8}], ["ru"]) == "это something"


def test_a_hotword_may_be_foreign():
    assert search(DRIFTING, ["fr"], (Hotword("allow"),)) == "nous allow vite"


@pytest.mark.parametrize(
    ("tokens", "text"),
    [
        ("▁Вс <unk> , ▁ид <unk> т .", "Всё, идёт."),
        ("▁ <unk> лка", "ёлка"),
        ("▁τι <unk> ▁τιμέ <unk> .", "τις τιμές."),
        ("▁он ▁ <unk> ▁дома", "он дома"),
        ("▁дом <unk> .", "дом."),
        ("▁ <unk> ▁hello <unk>", "hello"),
    ],
)
def test_the_unknown_token_is_a_missing_letter_or_nothing(tokens, text):
    vocabulary = WITH_GAPS + tokens.split()
    ids = map(vocabulary.index, tokens.split())
    assert sentence(Speller(vocabulary).words(ids, stop_at_end=False)) == text


@pytest.mark.parametrize(
    ("hotword", "frames", "plain"),
    [
        ("всё", [{"▁вс": 0}, {"я": -0.3, "<unk>": -1.5}], "вся"),
        ("τιμές", [{"▁τιμ": 0}, {"ή": -0.3, "έ": -1.5}, {BLANK: -0.3, "<unk>": -1.5}], "τιμή"),
    ],
)
def test_a_hotword_may_have_a_missing_letter(hotword, frames, plain):
    assert (search(frames, []), search(frames, [], (Hotword(hotword),))) == (plain, hotword)


def test_a_word_with_an_apostrophe_goes_by_its_longest_part():
    english = Lexicon(["en"])
    assert not english.is_foreign("Sherburne's")
    assert english.cost("xqzzy's") > english.cost("Sherburne's")
    assert english.is_foreign("l'eau")
    assert Lexicon(["fr"]).cost("l'eau") == 0
