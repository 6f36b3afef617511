"""Finds the numbers in Mandarin."""

import re
from collections.abc import Iterator

_NAMES = "零一二三四五六七八九"
_DIGITS = str.maketrans(f"{_NAMES}幺", "01234567891")
_SIZES = {"亿": 10**8, "万": 10**4, "千": 1000, "百": 100, "十": 10}
_CURRENCIES = {"元": "¥", "美元": "$", "欧元": "€", "英镑": "£"}
_NUMERAL, _DIGIT = "[零一幺二两三四五六七八九十百千万亿]", "[零一幺二三四五六七八九]"

# Those that hold a well-formed number. Others, such as 一五一十, match no form.
_IDIOMS = """
十万火急 十万八千里 十万个为什么 一千零一夜 三十六计 七十二变 七十二行 三百六十行 十八般
十八层地狱 十八罗汉 女大十八变 十八弯 五十步笑百步 各打五十大板 三十而立 四十不惑 五十知天命
十二生肖 十二分感 十二分的 十二指肠 二十四节气 二十四史 十三陵 十四行诗 双十一 双十二 不怕一万
一百个放心 一万个不 一百个不 一点一滴 一点一点 一点半点 两点一线 三点一线 三十年河东 三十年河西
无银三百两 三千丈 三千尺 零零碎碎 零零散散 正月十五 大年三十 一元复始 二元论 一元论 八九不离十
十一黄金周 十一长假 十一假期 十一期间 十一国庆
"""
_STRETCH = re.compile(
    # Words that end in a numeral come first, so that a number can start right after them.
    f"{'|'.join(_IDIOMS.split())}|(?:周|星期|礼拜)[一二三四五六]|[统唯之单同专逐]一"
    f"|(?:个|是|这)二百五(?!{_NUMERAL}|[块元])"
    f"|(?P<stretch>(?:数|上(?=[百千万亿]))?(?:{_NUMERAL}|几)"
    f"(?:(?:分之|[点到至]|元(?={_DIGIT}(?!{_NUMERAL}))|(?<={_DIGIT}{{4}})年(?={_NUMERAL}+月)|月(?={_NUMERAL}+[日号]))?(?:{_NUMERAL}|几))*"
    "(?:点半|[美欧]?元(?!素)|英镑|[年月日号角])?)"
)
_BEFORE_A_TIME = re.compile(
    "(?:[上中下]午|[早晚]上|[凌早]晨|[傍今昨]晚|[今明昨]天|时间|[日号]|(?:周|星期|礼拜).)$"
)
_BEFORE_A_SCORE = re.compile("(?:[得打考]了?|评分[为是]?|成绩[为是]?)$")
_AFTER_A_DECIMAL = re.compile(
    "$|[，。？、倍米秒吨升度克岁]|公[里斤分顷]|厘米|毫|平方|个百分点|小时"
)
# With these, a last 一 or 十 starts the next word.
_NEXT_WORD = re.compile("一[起定样直般些下切共旦边会致再]|十分[^钟，。？、]|十足|万一|千万[不别要]")
_LONGEST = 40


def find(text: str) -> Iterator[tuple[int, int, str]]:
    """The start and end of each number, and its written form."""
    for match in _STRETCH.finditer(text):
        (start, end), spoken = match.span(), match["stretch"]
        if not spoken or len(spoken) > _LONGEST:
            continue
        before, after = text[max(0, start - 4) : start], text[end : end + 4]
        if after.startswith("分") and (time := _time(spoken, before, after)):
            yield start, end + 1, time
        elif not _NEXT_WORD.match(spoken[-1] + after) and (
            written := _write(spoken, before, after)
        ):
            yield start, end, written


def spell(value: int) -> str:
    for name, size in _SIZES.items():
        if value >= size:
            count, rest = divmod(value, size)
            zero = "零" * (0 < rest < size // 10)
            return spell(count) + name + zero + (spell(rest) if rest else "")
    return _NAMES[value]


def _write(spoken: str, before: str, after: str) -> str | None:
    if match := re.fullmatch(f"(?:({_DIGIT}{{4}})年)?({_NUMERAL}+)月({_NUMERAL}+)([日号])", spoken):
        month, day = _whole(match[2]) or 0, _whole(match[3]) or 0
        if not (0 < month <= 12 and 0 < day <= 31):
            return None
        if match[1]:
            return f"{match[1].translate(_DIGITS)}/{month:02}/{day:02}"
        return f"{month}月{day}{match[4]}"
    if match := re.fullmatch(f"({_DIGIT}{{4}})年(?:({_NUMERAL}+)月)?", spoken):
        month = _whole(match[2] or "一") or 0
        return (
            f"{match[1].translate(_DIGITS)}年" + f"{month}月" * bool(match[2])
            if 0 < month <= 12
            else None
        )
    if match := re.fullmatch(f"({_NUMERAL}+)点半", spoken):
        return f"{hour}:30" if 0 < (hour := _whole(match[1]) or 0) <= 24 else None
    if match := re.fullmatch("(.+)分之(.+)", spoken):
        if match[1] == "百":
            return (
                f"{share}%" if (share := "100" if match[2] == "百" else _amount(match[2])) else None
            )
        parts, share = _whole(match[1]), _amount(match[2])
        return f"{share}/{parts}" if parts and share and share.isdigit() else None
    if match := re.fullmatch(f"({_NUMERAL}+)元({_DIGIT})角", spoken):
        return f"{yuan}元{match[2].translate(_DIGITS)}角" if (yuan := _whole(match[1])) else None
    bare, unit = re.split("(?=(?:(?<![美欧])元|[美欧]元|英镑|[年月日号角]|)$)", spoken, maxsplit=1)
    if len(bare) == 1:
        return None  # One numeral alone is clear as it is, and is often part of a word.
    if unit in _CURRENCIES and (amount := _amount(bare, abbreviated=True)):
        return _CURRENCIES[unit] + amount
    number = _pair(bare) or _digit_string(bare) or _plain(bare, before, unit + after)
    return number and number + unit


def _whole(spoken: str, *, abbreviated: bool = False) -> int | None:
    """If `abbreviated`, 三百五 may stand for 三百五十."""
    spoken = re.sub(
        "(?<![一二三四五六七八九])十", "一十", re.sub("两(?=[百千万亿]|$(?<=^.))", "二", spoken)
    )
    if abbreviated and (match := re.search("([万千百])[一二三四五六七八九]$", spoken)):
        spoken += "千百十"["万千百".index(match[1])]
    value = _add_up(spoken)
    return value if spoken == spell(value) else None


def _add_up(spoken: str) -> int:
    for name, size in _SIZES.items():
        count, found, rest = spoken.rpartition(name)
        if found:
            return _add_up(count) * size + _add_up(rest)
    return max(0, _NAMES.find(spoken[-1:]))


def _amount(spoken: str, *, abbreviated: bool = False) -> str | None:
    """A last 万 or 亿 stays, if it is the only one."""
    head, scale = re.split("(?=(?:万亿|(?<!万)亿|万|)$)", spoken, maxsplit=1)
    if scale and head and not re.search("[万亿]", head):
        return f"{number}{scale}" if (number := _amount(head)) else None
    whole, point, fraction = spoken.partition("点")
    value = _whole(whole, abbreviated=abbreviated and not point)
    if value is None or (point and not re.fullmatch(f"{_DIGIT}+", fraction)):
        return None
    return f"{value}{'.' * bool(point)}{fraction.translate(_DIGITS)}"


def _plain(spoken: str, before: str, after: str) -> str | None:
    """点 is also "o'clock" and "a little", so a small decimal needs more to show that it is one."""
    if not (number := _amount(spoken, abbreviated=bool(re.match("$|[，。？、块]", after)))):
        return None
    whole, point, fraction = number.partition(".")
    if point and fraction.isdigit() and 0 < int(whole) <= 24:
        if after.startswith("分"):
            return number if _BEFORE_A_SCORE.search(before) else None
        if _BEFORE_A_TIME.search(before) or not (
            len(fraction) > 1 or _AFTER_A_DECIMAL.match(after)
        ):
            return None
    return number


def _pair(spoken: str) -> str | None:
    """Two numbers that each stand alone. In 三到五万, the first does not."""
    if not (match := re.fullmatch(f"({_NUMERAL}+)([到至])({_NUMERAL}+)", spoken)):
        return None
    low, high = _whole(match[1]) or 0, _whole(match[3]) or 0
    one, other = (max(_SIZES.get(each, 1) for each in match[n]) for n in (1, 3))
    if not (10 <= low < high and one == other):
        return None
    return f"{_amount(match[1])}{match[2]}{_amount(match[3])}"


def _digit_string(spoken: str) -> str | None:
    """Short runs of digits are as often guesses (三四个) or idioms."""
    long_enough = len(spoken) >= (3 if re.search("[零幺]", spoken) else 5)
    return spoken.translate(_DIGITS) if long_enough and re.fullmatch(f"{_DIGIT}+", spoken) else None


def _time(spoken: str, before: str, after: str) -> str | None:
    """一点十分 may be "this point is very", and 九点零五分 a score."""
    hours, _, minutes = spoken.partition("点")
    hour, minute = _whole(hours), _whole(minutes.removeprefix("零"))
    if hour is None or minute is None or hour > 24 or after.startswith("分钟"):
        return None
    if minute not in (range(1, 10) if minutes.startswith("零") else range(10, 60)):
        return None
    sure = minute > 10 or (
        _BEFORE_A_TIME.search(before) and (minute < 10 or len(hours) > 1 or hour > 2)
    )
    return f"{hour}:{minute:02}" if sure else None
