"""Finds the stretches of Mandarin that can only be numbers."""

import re
from collections.abc import Iterator

_NUMERAL = "[零一幺二两三四五六七八九十百千万亿]"
_DIGIT, _UNIT = "[零一幺二三四五六七八九]", "[一二两三四五六七八九]"
_TENS = f"{_UNIT}?十{_UNIT}?"
_HUNDREDS = f"{_UNIT}百(?:零{_UNIT}|{_UNIT}(?:十{_UNIT}?)?)?"
_THOUSANDS = f"{_UNIT}千(?:{_HUNDREDS}|零(?:{_TENS}|{_UNIT})|{_UNIT})?"
_GROUP = f"(?:{_THOUSANDS}|{_HUNDREDS}|{_TENS}|{_UNIT})"
_WHOLE = f"{_GROUP}(?:亿(?:零?{_GROUP})?)?(?:万(?:零?{_GROUP})?)?"
_DECIMAL = f"(?:{_WHOLE}|零)点{_DIGIT}+"
_SMALL = f"(?:{_TENS}|{_UNIT})"
_FORMS = (
    f"(?:{_DIGIT}{{4}}年)?{_SMALL}月{_SMALL}[日号]",
    f"{_DIGIT}{{4}}年",
    f"{_SMALL}点(?:半|(?:{_TENS}|零{_UNIT})分)",
    f"(?:百|{_WHOLE})分之(?:{_DECIMAL}|{_WHOLE}|百)",
    f"(?:{_DECIMAL}|{_WHOLE})(?:[美欧日港]?元|英镑)",
    f"{_DECIMAL}[万亿]?(?!刻)",
    # Short runs of digits are as often guesses (三四个) or idioms.
    f"{_DIGIT}{{5,}}|(?={_DIGIT}{{0,3}}[零幺]){_DIGIT}{{3,4}}",
    # One numeral alone is clear as it is, and is often part of a word.
    f"(?={_NUMERAL}{{2}}){_WHOLE}",
)
# Those that hold a well-formed number. Others, such as 一五一十, match no form.
_IDIOMS = """
十万火急 十万八千里 十万个为什么 一千零一夜 三十六计 七十二变 七十二行 三百六十行 十八般
十八层地狱 十八罗汉 女大十八变 十八弯 五十步笑百步 各打五十大板 三十而立 四十不惑 五十知天命
十二生肖 十二分感 十二分的 十二指肠 二十四节气 二十四史 十三陵 十四行诗 双十一 双十二 不怕一万
一百个放心 一万个不 一百个不 一点一滴 一点一点 一点半点 两点一线 三点一线 三十年河东 三十年河西
无银三百两 三千丈 三千尺 零零碎碎 零零散散 正月十五 大年三十 一元复始 二元论 一元论 八九不离十
"""
_PATTERN = (
    # Words that end in a numeral come first, so that a number can start right after them.
    f"{'|'.join(_IDIOMS.split())}|(?:周|星期|礼拜)[一二三四五六]|[统唯之单同专逐]一"
    f"|{_NUMERAL}*几{_NUMERAL}*|数[十百千万亿]+"
    f"|(?:个|是|这)二百五(?!{_NUMERAL}|[块元])"
    f"|(?P<number>{'|'.join(_FORMS)})(?!(?<={_NUMERAL}){_NUMERAL}|(?<=一)[起定样直般些下切共旦边会])"
    f"|{_NUMERAL}+(?:点{_NUMERAL}+)?"
)


def find(text: str) -> Iterator[tuple[int, int]]:
    # Compiling it on import would slow every start.
    return (match.span() for match in re.finditer(_PATTERN, text) if match["number"])
