import re
import shutil
import unicodedata

import pytest
import srt
import webvtt
from hypothesis import given
from hypothesis import strategies as st

from paraserve.text import subtitles
from paraserve.types import Segment, Word
from support import CLIPS, TEXTS, encoded, paraserve, with_pauses


def segment(words, gap="", start=0.0, each=0.25, channel=0, language=""):
    """A `/` is a pause of a second."""
    timed, clock = [], start
    for text in words:
        timed += [Word(text, clock, clock + each, 1)] if text != "/" else []
        clock += 1 if text == "/" else each
    return Segment(
        gap.join(word.text for word in timed), start, clock, timed, language, channel=channel
    )


def cues(*segments):
    return [cue.content for cue in srt.parse(subtitles.srt(segments))]


def test_cues_end_at_sentences_and_pauses_and_lines_at_clauses():
    text = "Yes. When the rain had stopped at last, we walked down to the harbour / and waited"
    assert cues(segment(text.split(), " ")) == [
        "Yes.",
        "When the rain had stopped at last,\nwe walked down to the harbour",
        "and waited",
    ]
    chinese = re.findall(r"\w\W?", "今天上海的天气非常好，我们可以一起去外滩走一走。好吗？")
    first, second = cues(segment(chinese))
    assert (first, second) == ("今天上海的天气非常好，\n我们可以一起去外滩走一走。", "好吗？")


@pytest.mark.parametrize(
    ("language", "text"),
    [("de", "Es war am 7. Spieltag."), ("", "Am 3. / Oktober."), ("", "Smith vs. Jones.")],
)
def test_no_cue_ends_at_an_ordinal_or_an_abbreviation(language, text):
    words = [*text.split(), "Ja."]
    assert cues(segment(words, " ", language=language)) == [text.replace("/ ", ""), "Ja."]


@pytest.mark.parametrize("name", ["Dr. Smith", "Mr Smith", "Doctor Smith", "Prof. J. Smith"])
def test_a_title_stays_on_the_line_of_its_name(name):
    for before in range(20):
        words = ["and"] * before + name.split() + ["came"] * 8
        assert any(name in cue for cue in cues(segment(words, " ")))


def test_a_fast_cue_stays_until_it_can_be_read_or_the_next_begins():
    text = "Nobody could possibly read all of this."
    starts = 0, 1.5, 10
    segments = [segment(text.split(), " ", start, each=0.1) for start in starts]
    ends = [cue.end.total_seconds() for cue in srt.parse(subtitles.srt(segments))]
    reading = len(text) / 20
    assert ends == pytest.approx([1.5, 1.5 + reading, 10 + reading])


ENGLISH = st.lists(
    st.sampled_from(["a", "the", "harbour,", "stop.", "Dr.", "extraordinarily", "/", "$25.50"]),
    max_size=120,
)
CHINESE = st.lists(st.sampled_from([*"天气很好/", "好，", "吗？", "2027/01/08"]), max_size=120)


@given(ENGLISH, CHINESE, st.floats(0.01, 0.9))
def test_both_formats_parse_keep_every_word_and_stay_readable(english, chinese, each):
    segments = [segment(english, " ", 0, each), segment(chinese, "", 3599, each)]
    parsed = list(srt.parse(subtitles.srt(segments)))
    captions = webvtt.from_string(subtitles.vtt(segments)).captions
    assert [cue.content for cue in parsed] == [caption.text for caption in captions]
    assert [srt.timedelta_to_srt_timestamp(c.end).replace(",", ".") for c in parsed] == [
        c.end for c in captions
    ]
    assert "".join("".join(cue.content for cue in parsed).split()) == "".join(
        w for w in english + chinese if w != "/"
    )
    times = [time.total_seconds() for cue in parsed for time in (cue.start, cue.end)]
    assert times == sorted(times)
    for cue in parsed:
        lines, limit = cue.content.split("\n"), 42 if cue.content.isascii() else 32
        assert 0 < (cue.end - cue.start).total_seconds() <= 7.001
        assert len(lines) <= 2
        assert all(
            sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in line) <= limit
            for line in lines
        )


def test_text_is_never_markup_and_channels_are_named():
    tricky = [segment(["<b>", "a&b", "-->", "{\\an8}"], " ", channel=2)]
    assert "<v Channel 2>&lt;b&gt; a&amp;b --&gt;" in subtitles.vtt(tricky)
    assert cues(*tricky) == ["[2] ‹b› a&b --› ｛\\an8｝"]


@pytest.mark.parametrize("live", [[], ["--stream"]])
def test_the_command_prints_subtitles(server, live):
    file = encoded(with_pauses(["tuhao", "hello"], 2))
    status, lines, _ = paraserve(
        "transcribe", "-", f"--server={server.address}", "--format=srt", *live, stdin=file
    )
    first, second = srt.parse("\n".join(lines))
    assert (status, first.content) == (0, TEXTS["tuhao"])
    assert second.content.split() == TEXTS["hello"].split()
    assert second.start.total_seconds() - first.end.total_seconds() > 1.9


def test_a_folder_is_mirrored_and_what_is_done_is_skipped(server, tmp_path):
    source, out = tmp_path / "in", tmp_path / "out"
    (source / "第 2 天").mkdir(parents=True)
    shutil.copy(CLIPS / "hello.flac", source / "a.b.FLAC")
    shutil.copy(CLIPS / "tuhao.flac", source / "第 2 天" / "a.flac")
    for name in ("broken.mp3", "._a.flac", "notes.txt"):
        (source / name).write_text("no sound in this file")
    command = (
        "transcribe",
        source,
        f"--server={server.address}",
        "--format=vtt",
        f"--output-dir={out}",
    )

    status, lines, errors = paraserve(*command)
    assert (status, lines, "broken.mp3" in errors) == (1, [], True)
    saved = {
        str(p.relative_to(out)): webvtt.read(p)[0].text for p in out.rglob("[!.]*") if p.is_file()
    }
    assert saved == {"a.b.vtt": TEXTS["hello"], "第 2 天/a.vtt": TEXTS["tuhao"]}

    (out / "a.b.vtt").write_text("corrected by hand")
    shutil.copy(CLIPS / "beijing.flac", source / "broken.mp3")
    status, _, errors = paraserve(*command)
    assert (status, "Skipping 2" in errors, (out / "a.b.vtt").read_text()) == (
        0,
        True,
        "corrected by hand",
    )
    assert webvtt.read(out / "broken.vtt")[0].text == TEXTS["beijing"]

    shutil.copy(CLIPS / "hello.flac", source / "broken.wav")
    assert "would both be saved" in paraserve(*command)[2]
    assert "need --output-dir" in paraserve(*command[:-1])[2]
