"""Reads each language's word lists from abbreviations.toml, which explains them."""

import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from functools import cache
from importlib.resources import files


@dataclass(frozen=True)
class WordLists:
    titles: frozenset[str]
    leading: frozenset[str]
    before_numbers: frozenset[str]
    in_names: frozenset[str]
    closing: frozenset[str]
    after_closing: frozenset[str]
    openers: frozenset[str]
    before_ordinals: frozenset[str]
    after_ordinals: frozenset[str]
    full_titles: frozenset[str]


def word_lists(language: str) -> WordLists:
    """An unknown language gets the lists of all languages, without their ambiguous entries."""
    by_language = _read()
    return by_language.get(language, by_language[""])


@cache
def _read() -> dict[str, WordLists]:
    text = files("paraserve.text").joinpath("abbreviations.toml").read_text("utf-8")
    tables = tomllib.loads(text)
    common = tables.pop("all")
    by_language = {language: _merge([common, table]) for language, table in tables.items()}
    by_language[""] = _merge([common, *map(_without_ambiguous, tables.values())])
    return by_language


def _without_ambiguous(table: Mapping[str, str]) -> dict[str, str]:
    ambiguous = set(table.get("ambiguous", "").split())
    return {name: " ".join(set(words.split()) - ambiguous) for name, words in table.items()}


def _merge(tables: Iterable[Mapping[str, str]]) -> WordLists:
    lists: dict[str, set[str]] = {field.name: set() for field in fields(WordLists)}
    for table in tables:
        for name, words in lists.items():
            for word in table.get(name, "").split():
                words |= {word, word[0].upper() + word[1:]}
    return WordLists(**{name: frozenset(words) for name, words in lists.items()})
