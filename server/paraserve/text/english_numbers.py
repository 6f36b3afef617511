"""Finds the stretches of lower-case English that can only be numbers."""

import re
from collections.abc import Iterator


def _any(words: str) -> str:
    return f"(?:{'|'.join(words.split())})\\b"


_UNIT = _any("one two three four five six seven eight nine")
_TEEN = _any("ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen")
_TEN = _any("twenty thirty forty fifty sixty seventy eighty ninety")
_SCALE = _any("thousand million billion trillion")
_NTH = _any("first second third fourth fifth sixth seventh eighth ninth")
_NUMERAL = f"(?:{_UNIT}|{_TEEN}|{_TEN}|{_SCALE}|hundred\\b|zero\\b)"
_DIGIT = f"(?:{_UNIT}|zero\\b|oh\\b)"
_TWO_DIGITS = f"(?:{_TEN}(?: {_UNIT})?|{_TEEN})"
_SMALL = f"(?:{_TWO_DIGITS}|{_UNIT})"
_GROUP = f"{_SMALL}(?: hundred(?: (?:and )?{_SMALL})?)?"
_WHOLE = f"{_GROUP}(?: {_SCALE}(?: (?:and )?{_GROUP})?){{0,4}}"
_DECIMAL = f"(?:{_WHOLE}|zero) point(?: {_DIGIT})+(?: {_SCALE})?"
_AMOUNT = f"(?:{_DECIMAL}|{_WHOLE})"
_YEAR = (
    f"(?:(?:eighteen|nineteen|twenty) (?:{_TWO_DIGITS}|oh {_UNIT})"
    f"|two thousand(?: (?:and )?{_SMALL})?)"
)
_TEENTH = "(?:thir|four|fif|six|seven|eigh|nine)teenth"
_DAY = f"(?:(?:twenty |thirty )?{_NTH}|{_TEENTH}|tenth|eleventh|twelfth|twentieth|thirtieth)"
_MONTH = _any("january february april june july august september october november december")
_FORMS = (
    f"{_MONTH} {_DAY}(?: {_YEAR})?",
    # These two are also verbs.
    f"(?:march|may) {_DAY} {_YEAR}|(?:(?<=\\bon )|(?<=\\bby )|(?<=\\buntil ))(?:march|may) {_DAY}",
    f"{_SMALL}(?: {_TWO_DIGITS}| oh {_UNIT})? [ap] m",
    f"{_AMOUNT} (?:dollars?|euros?)(?: (?:and )?{_SMALL} cents?)?",
    f"{_AMOUNT} percent",
    f"(?:{_UNIT}|zero)(?: {_DIGIT}){{3,}}",
    _YEAR,
    _DECIMAL,
    f"(?:{_WHOLE})(?! {_NTH}| o'clock)",
)
# A run of numerals that is no one number, such as "fifty fifty", stays whole.
_PATTERN = (
    f"(?<![\\w'])(?:(?P<number>{'|'.join(_FORMS)})(?![\\w']| {_NUMERAL}| point {_DIGIT})"
    f"|{_NUMERAL}(?: (?:and |point )?{_NUMERAL})*)"
)


def find(text: str) -> Iterator[tuple[int, int]]:
    # Compiling it on import would slow every start.
    return (match.span() for match in re.finditer(_PATTERN, text) if match["number"])
