import re
from decimal import Decimal

import cn2an
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from num2words import num2words

from paraserve.text.numbers import write_numbers
from paraserve.text.words import Speller, sentence

IDIOMS = """
一心一意 十分感谢 万一 千万不要 七上八下 一五一十 九九八十一难 十全十美 十万火急 三五成群
十八般武艺 五十步笑百步 十有八九 七七八八 一点一滴 三三两两 不管三七二十一 九寨沟 十三陵
一起 快一点 三四个 几十万 数十万 成千上万 你这个二百五 乱七八糟 五一 一年一度 二十几个 十几万
"""
AMBIGUOUS = """
point five percent
the nineteen nineties
the one hundred and first airborne
ten dollars fifty
five to ten thousand
three or four hundred
twenty to thirty thousand people
between one hundred and twenty thousand
twenty five and a half
a hundred and twenty
in twenty thirty minutes
twenty to five
twenty thousand thousand
thirteen hundredths
double seven three four five
这一点十分重要
有一点十分明确
下午这两点十分关键
百分之十几
百分之五到十
三到五万元
二十到三十万
张三十分高兴
九点零五分开会
十二点一起吃饭
快一点三个人等着
三百五金店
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
        ("call five five five one two three four five six seven", "call 5551234567"),
        ("one hundred and five people", "105 people"),
        ("first of all, fifty percent?", "first of all, 50%?"),
        ("three point one four", "3.14"),
        ("in nineteen ninety nine", "in 1999"),
        ("THREE MILLION DOLLARS", "$3 MILLION"),
        ("between ten thousand and twenty thousand people", "between 10000 and 20000 people"),
        ("between two million and three million", "between 2 million and 3 million"),
        ("between one hundred and fifty and two hundred", "between 150 and 200"),
        ("one point oh five percent", "1.05%"),
        ("ten to twenty percent", "10 to 20%"),
        ("oh seven nine one two three", "079123"),
        ("fifteen hundred euros a day", "€1500 a day"),
        ("得了九点零五分", "得了9.05分"),
        ("上午九点零五分", "上午9:05"),
        ("验证码是三七七九六九", "验证码是377969"),
        ("三十五元五角", "35元5角"),
        ("二十到三十个人", "20到30个人"),
        ("投资三点五亿元和一万五", "投资¥3.5亿和15000"),
        ("五月一日有三分之一", "5月1日有1/3"),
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
        *AMBIGUOUS.strip().splitlines(),
    ],
)
def test_ordinary_words_and_idioms_stay(text):
    assert sentence(rewritten(text)) == text


def as_parakeet_spells(text):
    tokens = ["▁" + word for word in text.split()]
    return write_numbers(Speller(tokens).words(range(len(tokens)), stop_at_end=False))


@pytest.mark.parametrize(
    ("spoken", "written"),
    [
        ("Three hundred forty-two.", "342."),
        ("Twenty-five percent!", "25%!"),
        ('He said "ninety-nine"; I said (Fifty dollars)...', 'He said "99"; I said ($50)...'),
        ("On June twenty-first: forty, fifty.", "On June 21: 40, 50."),
        ("A twenty-five-year-old in the twenty-first century.", None),
        ("Forty-two's fifty-fifty, twenty-odd, mid-forty.", None),
        ("Two thousand, five hundred people.", None),
        ("It was $25 million, or 3 hundred.", None),
        ("A fifty dollar-a-day room.", None),
    ],
)
def test_text_that_a_model_has_written_keeps_its_marks(spoken, written):
    assert sentence(as_parakeet_spells(spoken)) == (written or spoken)


def test_a_number_spans_the_tokens_that_it_was_spoken_in():
    spans = [
        (w.text, w.first_token, w.last_token) for w in rewritten("pay twenty five dollars now")
    ]
    assert spans == [("pay", 0, 0), ("$25", 1, 3), ("now", 4, 4)]


# Other people's libraries speak the values, so that no mistake of ours can cancel itself.
VALUES = (
    st.integers(13, 999)
    | st.integers(13, 10**12)
    | st.builds(lambda digits, power: digits * 10**power, st.integers(13, 999), st.integers(0, 9))
)
CODES = st.text("0123456789", min_size=5, max_size=20)
SCALES = {
    "": 1,
    " million": 10**6,
    " billion": 10**9,
    " trillion": 10**12,
    "万": 10**4,
    "亿": 10**8,
    "万亿": 10**12,
}


def english(value):
    return num2words(value).replace("-", " ").replace(",", "")


def mandarin(value):
    return cn2an.an2cn(value)


def values_in(text):
    found = re.findall(r"([\d.]+)( \w+illion|万亿|万|亿|)", text)
    return [Decimal(number) * SCALES[scale] for number, scale in found]


@settings(max_examples=500)
@given(value=VALUES)
def test_a_number_keeps_its_value(value):
    assert values_in(sentence(rewritten(f"we sold {english(value)} of them"))) == [value]
    spoken = f"卖了{mandarin(value)}个"
    written = sentence(rewritten(spoken))
    # Speakers differ on 零 after a 万 or 亿 that ends in zeros, and that form stays as spoken.
    assert values_in(written) == [value] or (written == spoken and value > 10**5)


@settings(max_examples=500)
@given(low=VALUES, high=VALUES, join=st.sampled_from(["to", "or", "and"]))
def test_a_range_keeps_both_its_values_or_stays(low, high, join):
    for spoken in (
        f"{'between' if join == 'and' else 'about'} {english(low)} {join} {english(high)} people",
        f"有{mandarin(low)}到{mandarin(high)}人",
    ):
        written = sentence(rewritten(spoken))
        assert written == spoken or values_in(written) == [low, high]


@given(whole=st.integers(0, 9999), fraction=st.text("0123456789", min_size=2, max_size=6))
def test_a_decimal_keeps_every_digit(whole, fraction):
    digits = " ".join(english(int(each)).replace("zero", "oh") for each in fraction)
    assert sentence(rewritten(f"{english(whole)} point {digits} percent")) == f"{whole}.{fraction}%"
    digits = "".join(mandarin(int(each)) for each in fraction)
    assert sentence(rewritten(f"百分之{mandarin(whole)}点{digits}")) == f"{whole}.{fraction}%"


@given(code=CODES)
def test_a_string_of_digits_stays_whole(code):
    assert sentence(rewritten(" ".join(english(int(each)) for each in code))) == code
    assert sentence(rewritten("".join(mandarin(int(each)) for each in code))) == code


@given(century=st.integers(13, 20), decade=st.integers(2, 9))
def test_a_decade_stays(century, decade):
    spoken = f"in the {english(century)} {english(10 * decade)[:-1]}ies"
    assert sentence(rewritten(spoken)) == spoken
