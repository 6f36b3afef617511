"""What a word costs a transcript that is held to some languages, in nats.

It is a cost and no ban, so a name or a foreign word that is clearly spoken survives.
"""

from collections.abc import Sequence
from functools import lru_cache

from paraserve.text import word_tables
from paraserve.text.languages import LANGUAGES, script_of
from paraserve.text.word_tables import ABSENT_ZIPF, COLUMNS, UNLISTED

# Costs grow with a word's length, or a search would run words together to pay only once.
_NATS_PER_FOREIGN_LETTER = 1.0
_FOREIGN_SCRIPT_NATS = 5
_NATS_PER_UNLISTED_LETTER = 0.5
_MIN_UNLISTED_NATS = 5
# Lists hold many words of other languages. One is foreign if it is common elsewhere, and more than
# ten times as common as here. Each further factor of ten costs more.
_COMMON_ZIPF = 4
_FREE_LEAD_ZIPF = 1
_NATS_PER_ZIPF = 2
_MAX_FOREIGN_NATS = 6
_REMEMBERED_COSTS = 16_384


class Lexicon:
    def __init__(self, languages: Sequence[str]) -> None:
        """All of `languages` must be in `LANGUAGES`."""
        self.languages = tuple(languages)
        self._scripts = {LANGUAGES[each] for each in languages}

    def cost(self, text: str) -> float:
        """Of any text, with all its words."""
        words = word_tables.plain_words(text)
        return sum(self.spelling_cost(word) + self.script_cost(word) for word in words)

    def script_cost(self, word: str) -> float:
        """Of a word, or of its first letters."""
        foreign = [each for each in word if each.isalpha() and script_of(each) not in self._scripts]
        return _FOREIGN_SCRIPT_NATS + _NATS_PER_FOREIGN_LETTER * len(foreign) if foreign else 0

    def spelling_cost(self, word: str) -> float:
        """Of a plain word, without the cost of its script."""
        return sum(_costs(word, self.languages))

    def is_foreign(self, text: str, margin_nats: float = 0) -> bool:
        """Whether it holds a word of another language. A rare word or a name is none."""
        return any(
            self.script_cost(word) or _costs(word, self.languages)[1] > margin_nats
            for word in word_tables.plain_words(text)
        )


@lru_cache(_REMEMBERED_COSTS)
def _costs(word: str, languages: tuple[str, ...]) -> tuple[float, float]:
    """For being in none of the languages' lists, and for being another language's word."""
    if UNLISTED.intersection(languages):
        return 0, 0
    found = [word_tables.full_zipf(word, each) for each in languages]
    listed = [zipf for zipf in found if zipf is not None]
    others = word_tables.common_zipfs(word)
    others[[COLUMNS[each] for each in languages]] = 0
    elsewhere = float(others.max())
    lead = elsewhere - max(listed, default=ABSENT_ZIPF) - _FREE_LEAD_ZIPF
    foreign = 0.0
    if elsewhere >= _COMMON_ZIPF and lead > 0:
        foreign = min(_NATS_PER_ZIPF * lead, _MAX_FOREIGN_NATS)
    unlisted = 0 if listed else max(_MIN_UNLISTED_NATS, _NATS_PER_UNLISTED_LETTER * len(word))
    return unlisted, foreign
