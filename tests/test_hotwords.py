import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from paraserve.audio.files import read_samples
from paraserve.client import Config, Hotword, RawFormat
from paraserve.errors import InvalidRequestError, SetupError
from paraserve.messages.ctc import collapse
from paraserve.models.rebuild.verify import decode
from paraserve.text.hotword_lists import read_hotwords
from paraserve.text.hotwords import Booster
from paraserve.text.words import Speller
from support import (
    CLIPS,
    TEXTS,
    clip,
    encoded,
    model_path,
    paraserve,
    pcm,
    serve,
)

NAME = Path(__file__).parent / "audio/name.flac"


def boosted(vocabulary, rows, *hotwords, ctc=False):
    """Each row is `best`, or `best|second` with the second 2 nats behind."""
    vocabulary = ["<blank>", "<unk>", *vocabulary.split()]
    names = [[*row.replace("_", "<blank>").split("|"), "<unk>"][:2] for row in rows.split()]
    ids = np.array([[vocabulary.index(name) for name in row] for row in names])
    booster = Booster(vocabulary, ctc_blank=0 if ctc else None)
    phrases, _ = booster.prepare(
        tuple(Hotword(h) if isinstance(h, str) else Hotword(*h) for h in hotwords)
    )
    choices = booster.choose(ids, np.tile(np.float32([0, -2]), (len(ids), 1)), phrases)
    return " ".join(row[choice] for row, choice in zip(names, choices, strict=True)).replace(
        "<blank>", "_"
    )


def test_a_phrase_is_found_however_it_is_divided_into_tokens():
    vocabulary = "call jo@@ j@@ on oan ne joan@@ smith smyth"
    assert boosted(vocabulary, "call j@@ on|oan smith|smyth", "Joan Smyth") == "call j@@ oan smyth"
    assert boosted("▁call ▁jo n an ▁now", "▁call ▁jo n|an ▁now", "JOAN") == "▁call ▁jo an ▁now"
    assert boosted("▁jo n an", "▁jo n|an", "joan") == "▁jo an"
    assert boosted("▁ A B C", "A A _ B|C _ C C ▁ A", "acc", ctc=True) == "A A _ C _ C C ▁ A"


def test_half_a_phrase_or_part_of_a_word_earns_nothing():
    vocabulary = "j@@ on oan oan@@ na smith smyth x@@"
    assert boosted(vocabulary, "j@@ on|oan smith", "joan smyth") == "j@@ on smith"
    assert boosted(vocabulary, "x@@ j@@ on|oan", "joan") == "x@@ j@@ on"
    assert boosted("▁jo n an na", "▁jo n|an na", "joan") == "▁jo n na"


def test_weights_decide_between_phrases_and_against_the_model():
    assert boosted("李 黎 明", "李|黎 明", ("黎明", 0.2)) == "李 明"
    assert boosted("李 黎 明", "李|黎 明 李|黎 明", "黎明") == "黎 明 黎 明"
    assert boosted("李 黎 明", "李|黎 明", "黎明", "李明") == "李 明"
    assert boosted("李 黎 明", "李|黎 明", ("黎明", 2), "李明") == "黎 明"


@pytest.mark.parametrize("model", ["demo", "demo-streaming"])
def test_a_hotword_flips_a_near_homophone_and_no_other_request(client, model):
    samples = read_samples(NAME)
    file, hot = encoded(samples), Config(model, word_times=True, hotwords=[Hotword("黎明")])
    with ThreadPoolExecutor(8) as pool:
        results = list(
            pool.map(lambda config: client.recognize(file, config), [hot, Config(model)] * 20)
        )
    assert [each.text for each in results] == ["你好黎明", "你好李明"] * 20
    assert [word.text for word in results[0].segments[0].words] == list("你好黎明")
    updates = client.stream([pcm(samples)], replace(hot, raw=RawFormat()))
    assert [each.segment.text for each in updates if each.is_final] == ["你好黎明"]


@pytest.mark.parametrize("name", ["sense-voice", "wav2vec2"])
def test_ctc_models_take_hotwords(options, load, name):
    file, loaded = CLIPS / "hello.flac", load(name, "int8")
    rows = decode(loaded.model, clip("hello"), every_frame=True)
    speller = Speller(loaded.description.vocabulary)
    with serve([model_path(name)], options) as server:
        plain = server.client.recognize(file).text
        for row in np.argsort(rows.scores[:, 0] - rows.scores[:, 1]):
            ids = rows.ids.copy()
            ids[row, 0] = ids[row, 1]
            tokens = collapse(replace(rows, ids=ids), 0, 1).ids[:, 0].tolist()
            runner_up = [
                w.text for w in speller.words(tokens, stop_at_end=True) if w.text not in plain
            ]
            if runner_up and len(runner_up[0]) < 100 and runner_up[0].isalpha():
                break
        assert (
            runner_up[0]
            in server.client.recognize(file, Config(hotwords=[Hotword(runner_up[0])])).text
        )


def test_the_search_runs_off_the_loop_and_only_when_asked(client):
    real_choose, threads = Booster.choose, []

    def choose(*arguments):
        threads.append(threading.current_thread().name)
        return real_choose(*arguments)

    with mock.patch.object(Booster, "choose", choose):
        client.recognize(CLIPS / "tuhao.flac")
        assert not threads
        unrelated = Config(hotwords=[Hotword("上海"), Hotword("Play music")])
        assert client.recognize(CLIPS / "tuhao.flac", unrelated).text == TEXTS["tuhao"]
    assert [name.startswith("ThreadPoolExecutor") for name in threads] == [True]


@pytest.mark.parametrize(
    ("hotwords", "message"),
    [
        ([("北" * 101,)], "100 characters in a hotword"),
        *(([("北京", weight)], "must be above 0") for weight in (0, -1, 6, float("nan"))),
        ([("北京",)] * 10_001, "up to 10,000"),
    ],
)
def test_hotwords_that_cannot_work_are_reported(client, hotwords, message):
    config = Config(hotwords=[Hotword(*each) for each in hotwords])
    with pytest.raises(InvalidRequestError, match=message):
        client.recognize(CLIPS / "tuhao.flac", config)
    with pytest.raises(InvalidRequestError, match=message):
        list(client.stream([], config))


def test_a_hotword_that_cannot_be_spelled_is_skipped_with_a_warning(client):
    transcript = client.recognize(NAME, Config(hotwords=[*map(Hotword, ("黎明", "饕餮", "?!"))]))
    (warning,) = transcript.warnings
    assert (transcript.text, warning.kind) == ("你好黎明", "hotword")
    assert "“饕餮”, “?!”" in warning.message


def test_a_hotword_is_spelled_as_it_is_spoken_where_that_is_clear():
    assert boosted("joe jose", "joe|jose", "José") == "jose"
    assert boosted("jose josé", "jose|josé", "José") == "josé"
    assert boosted("mp tree three", "mp tree|three", "MP3") == "mp three"
    assert boosted("mp tree three 3", "mp tree|three", "MP 3") == "mp tree"
    assert boosted("b fifty too two", "b fifty too|two", "B-52") == "b fifty two"
    assert boosted("地 铁 是 十 二 号 线", "是|十 二 号 线", "12号线") == "十 二 号 线"
    assert "747" in Booster(["boeing", "seven", "four"], None).prepare((Hotword("Boeing 747"),))[1]


def test_lists_as_people_save_them(tmp_path):
    path = tmp_path / "names.txt"
    path.write_bytes("\ufeff黎明：2 \r\n\r\n# staff\r\nJoan Smyth\t0.5\r\n北京".encode())
    expected = (("good morning", 3), ("黎明", 2), ("Joan Smyth", 0.5), ("北京", 1))
    assert read_hotwords(["good morning:3"], path) == expected
    for content in ("黎明".encode("gbk"), "joan".encode("utf-16-le"), b"joan:high"):
        path.write_bytes(content)
        with pytest.raises(SetupError):
            read_hotwords([], path)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("黎明 20\r\nhello world 40\n", [("黎明", 1), ("hello world", 2)]),
        ("黎明,2\njoan;0.5\n1,000 islands,\n", [("黎明", 2), ("joan", 0.5), ("1,000 islands", 1)]),
        *(
            (f"{row}\nJoan;2\n", [("Müller", 1.5), ("Joan", 2)])
            for row in (
                "Müller;1,5",
                "Müller; 1,50",
                "Müller\t1,5",
                "Müller:1,5",
                'Müller,"1,5"',
                '"Müller";1,5',
                "Müller,1.5,,",
                "Müller,1.5E+00",
                "Müller,１．５",
                "sep=;\nPhrase;Weight\nMüller;1,5",
            )
        ),
        ("Apollo 8,2\nJoan,3\n", [("Apollo 8", 2), ("Joan", 3)]),
        ("a,2\nb,3\n1,000 islands,\n", [("a", 2), ("b", 3), ("1,000 islands", 1)]),
        ("July 4, 1776\n10,000\nSmith, J\n", [("July 4, 1776", 1), ("10,000", 1), ("Smith, J", 1)]),
        ("黎明\nroute 66\n", [("黎明", 1), ("route 66", 1)]),
        ('"黎明"\n"a b","2"\n"c"\t3\n"d:4"\n', [("黎明", 1), ("a b", 2), ("c", 3), ("d", 4)]),
    ],
)
def test_a_file_from_funasr_or_a_spreadsheet(tmp_path, text, expected):
    (path := tmp_path / "hotwords.txt").write_bytes(text.encode())
    assert [*read_hotwords([], path)] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Müller,1,5\nJoan,2", "Müller,1,5.* may be a decimal"),
        ("Müller 1,5\nJoan", "Müller 1,5.* may be a decimal"),
        ("Joan,2\nJohn,3\nAcme, Inc.", "Acme, Inc.* double quotes"),
        ("Müller,n/a\nJoan,2\nJohn,3", "Müller.* is not a number"),
    ],
)
def test_a_weight_that_cannot_be_read_is_an_error(tmp_path, text, message):
    (path := tmp_path / "hotwords.csv").write_bytes(text.encode())
    with pytest.raises(SetupError, match=message):
        read_hotwords([], path)


def test_the_command_takes_hotwords(server):
    command = "transcribe", "-", f"--server={server.address}"
    file = encoded(read_samples(NAME))
    assert paraserve(*command, "--hotword=黎明:1", stdin=file)[:2] == (0, ["你好黎明"])
    status, lines, errors = paraserve(*command, "--hotword=饕餮", stdin=file)
    assert (status, lines, errors.count("饕餮")) == (0, ["你好李明"], 1)
