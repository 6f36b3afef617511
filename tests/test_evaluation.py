import json
import shutil

import pytest

from paraserve.errors import SetupError
from paraserve.tools.eval import scoring
from paraserve.tools.eval.corpus import read_test_set
from support import CLIPS, TEXTS, paraserve


@pytest.fixture
def folder(tmp_path):
    for name in ("beijing", "hello"):
        shutil.copy(CLIPS / f"{name}.flac", tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("said", "heard", "words", "characters"),
    [
        ("Hello, World!", "HELLO WORLD", (0, 2), (0, 10)),
        ("北京 冬奥会。", "北京东奥", (2, 5), (2, 5)),
        ("it\u2019s 'ＯＫ'", "its ok", (1, 2), (1, 6)),
        ("", "noise", (1, 0), (5, 0)),
        ("a b", "", (2, 2), (2, 2)),
    ],
)
def test_error_counts(said, heard, words, characters):
    assert scoring.word_errors(said, heard) == scoring.Errors(*words)
    assert scoring.character_errors(said, heard) == scoring.Errors(*characters)


def test_alignment_lines_up_wide_characters():
    assert scoring.alignment("北京 is very big", "北 is very so bag") == (
        "北 京 is very *  big",
        "北 *  is very so bag",
        "   D          I  S",
    )


@pytest.mark.parametrize(
    "text",
    [
        "beijing.flac\t北 京\nhello.flac\thi\n",
        '\ufeffMy test set\r\nfile\ttext\r\n\r\n"beijing.flac"\t"北 京"\t\r\n\t\r\nhello.flac \thi',
        "beijing.flac\t北 京\t1.5\nhello.flac\thi\n",
        "file\tspeaker\tText\nbeijing.flac\tA\t北 京\nhello.flac\tB\thi\n",
        "beijing\t北 京\nhello.flac\thi\n",
        "beijing\t北 京\nhello\thi\n",
        "1\tbeijing.flac\t北 京\n2\thello.flac\thi\n",
        "北 京\tbeijing.flac\nhi\thello.flac\n",
        "client_id\tpath\tsentence_id\tsentence\nx\tbeijing.flac\ty\t北 京\nx\thello.flac\tz\thi\n",
    ],
)
def test_a_table_as_people_save_it(folder, text):
    (folder / "transcripts.tsv").write_bytes(text.encode())
    assert [(each.audio.name, each.said) for each in read_test_set(folder)] == [
        ("beijing.flac", "北 京"),
        ("hello.flac", "hi"),
    ]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"transcripts.tsv": "beijing.flac,text"}, "line 1: expected a file name, one tab"),
        ({"transcripts.tsv": "beijing.flac\ta\nhello.flac\tb\tc"}, "line 2: expected"),
        ({"transcripts.tsv": "beijing.flac\t1.5\ttext"}, "no words in column 2"),
        ({"transcripts.tsv": "1\tbeijing.flac"}, "no words in column 1"),
        ({"transcripts.tsv": "gone.wav\ttext"}, "do not exist, such as .*gone.wav"),
        ({"transcripts.tsv": "hello\thi", "hello.wav": ""}, "line 1: hello may be .* or "),
        ({"wav.scp": "a touch pwned |", "text": "a b"}, "commands are never run"),
        ({"wav.scp": "a hello.flac", "text": "b c"}, "a is in only one"),
        ({"wav.scp": "a hello.flac\na beijing.flac", "text": "a b"}, "line 2: a is listed twice"),
        ({}, "Cannot read .*transcripts.tsv"),
    ],
)
def test_a_wrong_test_set_says_why(folder, files, message):
    for name, text in files.items():
        (folder / name).write_text(text)
    with pytest.raises(SetupError, match=message):
        read_test_set(folder)


def test_common_voice_has_its_clips_in_a_folder_and_bare_quotes(folder):
    (folder / "clips").mkdir()
    (folder / "hello.flac").rename(folder / "clips/hello.flac")
    said = '"Hi, ' + "and so on " * 40 + "she said"
    (folder / "test.tsv").write_text(f"id\tpath\tsentence\tage\nx\thello.flac\t{said}\tteens\n")
    (example,) = read_test_set(folder / "test.tsv")
    assert (example.audio, example.said) == (folder / "clips/hello.flac", said)


def test_a_text_or_heading_that_names_a_file_is_not_taken_for_one(folder):
    table = folder / "transcripts.tsv"
    table.write_text("hello.flac\thello\nbejing.flac\tbeijing\n")
    with pytest.raises(SetupError, match=r"do not exist.*bejing"):
        read_test_set(folder)
    table.write_text('hello\ttext\n"beijing.flac"\t"Hi" he said\n')
    assert [each.said for each in read_test_set(folder)] == ['"Hi" he said']


def test_a_line_that_may_name_either_of_two_recordings_is_refused(folder):
    shutil.copy(CLIPS / "hello.flac", folder / "hello 2.flac")
    (listing := folder / "list.txt").write_text("hello 2 people\n")
    with pytest.raises(SetupError, match="may name hello or hello 2"):
        read_test_set(folder, listing)
    for line in ("hello 2\tpeople", "hello 2.flac people"):
        listing.write_text(line)
        assert [each.said for each in read_test_set(folder, listing)] == ["people"]


def test_a_line_that_is_taken_for_a_heading_is_named(server, folder):
    (folder / "transcripts.tsv").write_text("gone\tgood morning\nhello.flac\thi\n")
    status, _, errors = paraserve("eval", folder, "--server", server.address)
    assert (status, "line 1 names no recording" in errors) == (0, True)


@pytest.mark.parametrize(
    "name", ["my talk", "my talk.flac", '"my talk.flac"', "day 1/my talk", "day 1\\my talk.flac"]
)
@pytest.mark.parametrize("gap", [" ", "\t"])
def test_transcripts_may_name_a_recording_in_any_way(folder, caplog, name, gap):
    (folder / "day 1").mkdir()
    shutil.copy(CLIPS / "hello.flac", folder / "day 1/my talk.flac")
    (folder / "list").write_text(f"{name}{gap}good day\nelsewhere no\nhello.flac{gap}hi\n")
    assert [(each.audio.name, each.said) for each in read_test_set(folder, folder / "list")] == [
        ("my talk.flac", "good day"),
        ("hello.flac", "hi"),
    ]
    (warning,) = caplog.messages
    assert "1 of 3 recordings" in warning
    assert "beijing.flac" in warning


@pytest.mark.parametrize("layout", ["kaldi", "aishell"])
@pytest.mark.parametrize("how", [[], ["--stream"]], ids=["files", "streams"])
def test_eval_reports_rates_and_the_worst(server, folder, layout, how):
    said = {"beijing": "北京 冬奥会 刚刚 申办 失败", "hello": TEXTS["hello"].upper()}
    (folder / "text").write_text(
        "".join(f"{name} {text}\n" for name, text in said.items()), "utf-8"
    )
    if layout == "kaldi":
        (folder / "wav.scp").write_text(f"beijing beijing.flac\nhello {folder}/hello.flac\n")
    else:
        how = [*how, "--transcripts", folder / "text"]
    status, (line,), _ = paraserve(
        "eval", folder, "--server", server.address, *how, "--format=json"
    )
    figures = json.loads(line)
    assert (status, figures["word_error_rate"], figures["character_error_rate"]) == (
        0,
        2 / 17,
        2 / 44,
    )
    assert [(each["name"], each["edits"].split()) for each in figures["worst"]] == [
        ("beijing", ["S", "S"])
    ]


def test_a_file_that_fails_counts_as_unheard(folder):
    (folder / "hello.flac").write_text("not audio after all")
    (folder / "transcripts.tsv").write_text(
        f"beijing.flac\t{TEXTS['beijing']}\nhello.flac\thi\n", "utf-8"
    )
    status, lines, errors = paraserve("eval", folder, "--model=demo")
    assert status == 1
    assert "Word error rate       8.33% of 12" in lines
    assert "hello.flac: The audio cannot be decoded" in errors
