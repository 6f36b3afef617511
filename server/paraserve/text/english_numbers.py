"""Finds the numbers in lower-case English."""

import re
from collections.abc import Iterator

_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
fifteen sixteen seventeen eighteen nineteen""".split()  # noqa: SIM905
_TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
_SCALES = {"trillion": 10**12, "billion": 10**9, "million": 10**6, "thousand": 1000}
_VALUES = dict(zip([*_SMALL, *_TENS], [*range(20), *range(20, 100, 10)], strict=True))
_DIGITS = {word: str(value) for value, word in enumerate(_SMALL[:10])} | {"oh": "0"}
_ORDINALS = """first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth
thirteenth fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth
""".split()  # noqa: SIM905
_DAYS = [*_ORDINALS, *(f"twenty {each}" for each in _ORDINALS[:9]), "thirtieth", "thirty first"]
_CURRENCIES = {"dollar": "$", "euro": "€"}
_MONTH = "january|february|march|april|may|june|july|august|september|october|november|december"

_NUMERAL = "|".join([*_VALUES, *_SCALES, "hundred", "oh"])
# Words that change the meaning of a number beside them.
_PART = (
    rf"(?:{_NUMERAL}|{'|'.join(_ORDINALS)}|(?:twen|thir|for|fif|six|seven|eigh|nine)tie(?:s|ths?)"
    r"|(?:hundred|thousand|[mb]illion)(?:s|ths?)|(?:thi|fou|fif|six|seven|eigh|nin|ten)\w?[dt]h?s"
    r"|half|quarters?|dozen|double|triple|o'clock|\S*\d\w*)(?:['-][\w'-]*)?"
)
_UNIT = "dollars?|euros?|cents?|percent|per cent|[ap] m"
_JOIN = "and a|and|to|or|point|a"
_HYPHENATED = re.compile(
    rf"\b({'|'.join(_TENS)})-(?=(?:{'|'.join(_SMALL[1:10] + _ORDINALS[:9])})\b)"
)
# A comma here may be inside a number: "two thousand, five hundred".
_AFTER_A_SCALE = "(?:(?<=thousand)|(?<=illion)),"
_STRETCH = re.compile(
    rf"(?<![\w'-])(?:(?:{_MONTH}|point) )?(?:{_PART})"
    rf"(?:(?:{_AFTER_A_SCALE})? (?:(?:{_JOIN}) )?(?:{_PART})(?![\w'])"
    rf"| (?:{_UNIT})(?![\w']))*(?![\w'])"
)
_BEFORE_A_YEAR = re.compile(r"\b(?:in|since|of|from|until|by|year|before|after) $")
_COUNTED = re.compile(r" (?!was|has|its|this|his)(?:\w\w+s|people|feet)\b")
_BEFORE_A_DATE = re.compile(r"\b(?:on|by|until|from|since) $")
_LONGEST_WORDS = 40
_LARGEST_IN_WORDS = 12


def find(text: str) -> Iterator[tuple[int, int, str]]:
    """The start and end of each number, and its written form."""
    text = _HYPHENATED.sub(r"\1 ", text)
    for match in _STRETCH.finditer(text):
        (start, end), spoken = match.span(), match[0]
        if spoken.count(" ") >= _LONGEST_WORDS or "," in spoken:
            continue
        before, after = text[max(0, start - 10) : start], text[end : end + 20]
        may_be_year = bool(_BEFORE_A_YEAR.search(before)) and not _COUNTED.match(after)
        if before.endswith("between ") and " and " in spoken:
            written = _pair(spoken, "and")
        else:
            written = (
                _date(spoken, sure=bool(_BEFORE_A_DATE.search(before)))
                or (_year(spoken) if may_be_year else None)
                or _digit_string(spoken)
                or _time(spoken)
                or _money(spoken)
                or _quantity(spoken, above=_LARGEST_IN_WORDS)
                or next(filter(None, (_pair(spoken, each) for each in ("to", "or", "and"))), None)
            )
        if written:
            yield start, end, written


def spell(value: int) -> list[str]:
    if value < 20:
        return [_SMALL[value]]
    if value < 100:
        return [_TENS[value // 10 - 2], *(spell(value % 10) if value % 10 else ())]
    word, size = next(each for each in (*_SCALES.items(), ("hundred", 100)) if value >= each[1])
    return [*spell(value // size), word, *(spell(value % size) if value % size else ())]


def _whole(spoken: str) -> int | None:
    words = re.sub(r"(?:(?<=hundred)|(?<=thousand)|(?<=illion)) and(?= )", "", spoken).split()
    total = group = 0
    for word in words:
        if word in _SCALES:
            total, group = total + group * _SCALES[word], 0
        else:
            group = group * 100 if word == "hundred" else group + _VALUES.get(word, 0)
    value = total + group
    # "Fifteen hundred" is another way to say one thousand five hundred.
    in_hundreds = [*spell(value // 100), "hundred", *(spell(value % 100) if value % 100 else ())]
    return (
        value
        if words == spell(value) or (1100 <= value < 10_000 and words == in_hundreds)
        else None
    )


def _amount(spoken: str) -> str | None:
    """Millions and more keep their word, if it is the last."""
    head, _, scale = spoken.rpartition(" ")
    if scale.endswith("illion") and not re.search("illion|thousand", head):
        return f"{number} {scale}" if head and (number := _amount(head)) else None
    whole, point, fraction = spoken.partition(" point ")
    digits = [_DIGITS.get(word, "?") for word in fraction.split()]
    if (value := _whole(whole)) is None or "?" in digits:
        return None
    return f"{value}{'.' * bool(point)}{''.join(digits)}"


def _quantity(spoken: str, above: int = -1) -> str | None:
    bare = re.sub(" per ?cent$", "", spoken)
    if not (number := _amount(bare)):
        return None
    if bare != spoken:
        return f"{number}%"
    return None if number.isdigit() and int(number) <= above else number


def _pair(spoken: str, join: str) -> str | None:
    """Two numbers that each stand alone. In "five to ten thousand", the first does not."""
    found = []
    for match in re.finditer(f" {join} ", spoken):
        one, other = spoken[: match.start()], spoken[match.end() :]
        if years := _year(one) and _year(other) and (_year(one), _year(other)):
            found.append(years)
            continue
        scales = (re.findall("hundred|thousand|[a-z]+illion", each) for each in (one, other))
        sizes = [max((_SCALES.get(word, 100) for word in each), default=1) for each in scales]
        numbers = _quantity(one), _quantity(other, above=_LARGEST_IN_WORDS)
        if numbers[0] and numbers[1] and sizes[0] == sizes[1]:
            low, high = (float(re.split("[ %]", each or "")[0]) for each in numbers)
            found += [numbers] if low < high else []
    return f"{found[0][0]} {join} {found[0][1]}" if len(found) == 1 else None


def _two_digits(spoken: str) -> str | None:
    """As in a year or a time: "oh five", or ten to ninety-nine."""
    value = _whole(spoken.removeprefix("oh ")) or 0
    return (
        f"{value:02}"
        if value in (range(1, 10) if spoken.startswith("oh ") else range(10, 100))
        else None
    )


def _year(spoken: str) -> str | None:
    century, _, rest = spoken.partition(" ")
    if century in {"eighteen", "nineteen", "twenty"} and (digits := _two_digits(rest)):
        return f"{_VALUES[century]}{digits}"
    return str(value) if (value := _whole(spoken) or 0) in range(2000, 2100) else None


def _date(spoken: str, *, sure: bool) -> str | None:
    month, _, rest = spoken.partition(" ")
    if not re.fullmatch(_MONTH, month):
        return None
    if year := _year(rest):
        return f"{month.title()} {year}"
    for day, name in enumerate(_DAYS, 1):
        # These two months are also verbs.
        if rest == name and (sure or month not in {"march", "may"}):
            return f"{month.title()} {day}"
        if rest.startswith(f"{name} ") and (year := _year(rest.removeprefix(f"{name} "))):
            return f"{month.title()} {day} {year}"
    return None


def _digit_string(spoken: str) -> str | None:
    words = spoken.split()
    if len(words) < 4 or not _DIGITS.keys() >= set(words) or set(words) == {"oh"}:
        return None
    return "".join(_DIGITS[word] for word in words)


def _time(spoken: str) -> str | None:
    if not (match := re.fullmatch(r"(\w+)(?: (.+))? ([ap]) m", spoken)):
        return None
    hour, minutes = _whole(match[1]) or 0, _two_digits(match[2]) if match[2] else "00"
    return (
        f"{hour:02}:{minutes} {match[3]}.m."
        if 0 < hour <= 12 and minutes and minutes < "60"
        else None
    )


def _money(spoken: str) -> str | None:
    match = re.fullmatch(r"(.+) (dollar|euro)s?(?: (?:and )?(.+) cents?)?", spoken)
    if not match or not (amount := _amount(match[1])):
        return None
    if not match[3]:
        return _CURRENCIES[match[2]] + amount
    cents = _whole(match[3]) or 0
    return (
        f"{_CURRENCIES[match[2]]}{amount}.{cents:02}"
        if amount.isdigit() and 0 < cents < 100
        else None
    )
