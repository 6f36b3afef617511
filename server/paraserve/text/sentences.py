"""Finds the ends of sentences in punctuated text, where a full stop may also shorten a word."""

import re
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from itertools import pairwise

from paraserve.text.abbreviations import WordLists, word_lists
from paraserve.text.words import Spelling

_QUOTES = "\"'“”„‘’«»"
_OPENING, _CLOSING = f"{_QUOTES}(¿¡", f"{_QUOTES})"
# Greek asks with a semicolon.
_CLOSING_MARK = re.compile(r"[?!。？！]$|[\u0370-\u03ff];$")
_LETTERS = re.compile(r"[^\W\d]*")
_LONE_LETTER = re.compile(r"[^\W\d]\.,?")
# U.S, Ph.D and J.-C, without their last full stop.
_DOTTED = re.compile(r"([^\W\d]{1,2}\.-?){1,5}[^\W\d]{1,3}")
_ORDINAL = re.compile(r"\d{1,3}")
_ROMAN = re.compile(r"[IVX]{1,5}")
_MONTH_OR_YEAR = re.compile(r"\d\d?\.|\d{4}")
# These write "3." for "third". An unknown language may be one of them.
_WITH_DOTTED_ORDINALS = {"", "cs", "da", "de", "et", "fi", "hr", "hu", "lv", "pl", "sk", "sl"}


class Link(Enum):
    """How a word stands to the next one."""

    LOOSE = auto()
    BOUND = auto()
    """They are read as one, like a title and its name."""
    SENTENCE_END = auto()


def split_sentences(words: list[Spelling], language: str) -> Iterator[list[Spelling]]:
    """`language` is a code such as `de`, or empty if it is unknown."""
    links = find_links([word.text for word in words], language)
    ends = [index for index, link in enumerate(links, 1) if link is Link.SENTENCE_END]
    return (words[start:end] for start, end in pairwise([0, *ends, len(words)]))


def find_links(words: Sequence[str], language: str) -> Iterator[Link]:
    """One for each word but the last."""
    lists = word_lists(language)
    previous = ""
    for word, following in pairwise(each.lstrip(_OPENING) for each in words):
        yield _link(previous, word, following, language, lists)
        previous = word


def _link(previous: str, word: str, following: str, language: str, lists: WordLists) -> Link:
    unquoted = word.rstrip(_CLOSING)
    if _CLOSING_MARK.search(unquoted[-2:]):
        goes_on = unquoted != word and _is_lower_case(following)  # "Why?" he asked.
        return Link.LOOSE if goes_on else Link.SENTENCE_END
    if not unquoted.endswith("."):
        is_title = word in lists.full_titles or (word.istitle() and word in lists.titles)
        return Link.BOUND if is_title else Link.LOOSE

    stem = word.removesuffix(".")
    if stem in lists.titles or stem in lists.leading:
        return Link.BOUND
    if stem in lists.before_numbers and following[:1].isdigit():
        return Link.BOUND
    if _LONE_LETTER.fullmatch(word) and _LONE_LETTER.fullmatch(following):  # z. B.
        return Link.BOUND

    next_word = _first_letters(following)
    # In "St. A. Smith", the A is an initial and not the article.
    if next_word in lists.openers and not _LONE_LETTER.fullmatch(following):
        return Link.SENTENCE_END
    if language in _WITH_DOTTED_ORDINALS and _is_ordinal(previous, stem, following, lists):
        return Link.BOUND
    if _is_lower_case(following):
        return Link.LOOSE
    if stem in lists.closing:
        return Link.LOOSE if next_word in lists.after_closing else Link.SENTENCE_END
    if _is_initial(stem, language) or _DOTTED.fullmatch(stem) or stem in lists.in_names:
        return Link.BOUND
    return Link.SENTENCE_END


def _is_ordinal(previous: str, stem: str, following: str, lists: WordLists) -> bool:
    if not (_ORDINAL.fullmatch(stem) or _ROMAN.fullmatch(stem)):
        return False
    return (
        _is_lower_case(following)
        or previous in lists.before_ordinals
        or _first_letters(following) in lists.after_ordinals
        or bool(_MONTH_OR_YEAR.match(following))
    )


def _is_initial(stem: str, language: str) -> bool:
    if language == "hu" and _ROMAN.fullmatch(stem):
        return True  # Hungarian puts a ruler's number first: XIV. Lajos.
    # A lone I is far more often the English word.
    return len(stem) == 1 and stem.isupper() and stem != "I"


def _is_lower_case(word: str) -> bool:
    """Not so for "iPhone", which may begin a sentence."""
    return _first_letters(word).islower()


def _first_letters(word: str) -> str:
    """Those before any digit or mark, so that "It's" counts as the opener "It"."""
    match = _LETTERS.match(word)
    return match[0] if match else ""
