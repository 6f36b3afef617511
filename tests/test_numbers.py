import re

import pytest

from paraserve.text.numbers import write_numbers
from paraserve.text.words import Speller, sentence

IDIOMS = """
一心一意 十分感谢 万一 千万不要 七上八下 一五一十 九九八十一难 十全十美 十万火急 三五成群
十八般武艺 五十步笑百步 十有八九 七七八八 一点一滴 三三两两 不管三七二十一 九寨沟 十三陵
一起 快一点 三四个 几十万 数十万 成千上万 你这个二百五 乱七八糟 五一 一年一度 二十几个 十几万
"""


def rewritten(text):
    tokens = re.findall(r"[A-Za-z']+[,.?]?|\S[，。]?", text)
    return write_numbers(Speller(tokens).words(range(len(tokens)), stop_at_end=False))


@pytest.mark.parametrize(
    ("spoken", "written"),
    [
        ("一共三百二十五块", "一共325块"),
        ("我的电话是幺三九幺二三四五六七八", "我的电话是13912345678"),
        ("二零二四年三月五日下午三点半", "2024/03/05下午3:30"),
        ("一九九八年增长百分之三十", "1998年增长30%"),
        ("一万五千元和二十美元", "¥15000和$20"),
        ("三百五十元二零二七年一月八日", "¥350 2027/01/08"),
        ("圆周率是三点一四", "圆周率是3.14"),
        ("十分感谢十五个人", "十分感谢15个人"),
        ("星期三十点半", "星期三10:30"),
        ("一百，二十个人。", "100，20个人。"),
        ("房间三零五", "房间305"),
        ("它卖 twenty five dollars 或者两百元", "它卖 $25 或者¥200"),
        ("twenty five dollars and fifty cents", "$25.50"),
        ("on january fifth twenty twenty four", "on January 5 2024"),
        ("at three thirty p m.", "at 03:30 p.m."),
        ("call five five five one two three four five six seven", "call 555-123-4567"),
        ("one hundred and five people", "105 people"),
        ("first of all, fifty percent?", "first of all, 50%?"),
        ("three point one four", "3.14"),
        ("in nineteen ninety nine", "in 1999"),
        ("THREE MILLION DOLLARS", "$3 MILLION"),
        ("Fifteen or two", "15 or two"),
    ],
)
def test_numbers_are_written_in_digits(spoken, written):
    assert sentence(rewritten(spoken)) == written


@pytest.mark.parametrize(
    "text",
    [
        *IDIOMS.split(),
        "one of the best",
        "no one knows",
        "first of all wait a second",
        "you may second that",
        "one second please",
        "a twenty second delay",
        "open twenty four seven",
        "fifty fifty",
        "a thousand thanks",
        "one by one",
        "at sixes and sevens",
        "oh oh oh oh",
        "a quarter to one",
        "one's own tennis ten",
        "mister smith dot com",
    ],
)
def test_ordinary_words_and_idioms_stay(text):
    assert sentence(rewritten(text)) == text


def test_a_number_spans_the_tokens_that_it_was_spoken_in():
    spans = [
        (w.text, w.first_token, w.last_token) for w in rewritten("pay twenty five dollars now")
    ]
    assert spans == [("pay", 0, 0), ("$25", 1, 3), ("now", 4, 4)]
