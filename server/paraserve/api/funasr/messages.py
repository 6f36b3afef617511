"""The JSON of FunASR's WebSocket protocol."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

from rapidfuzz.distance import Prefix

from paraserve.api.parsing import load_json
from paraserve.errors import InvalidRequestError, check_size
from paraserve.text.hotword_lists import boosted
from paraserve.text.punctuation import ANY_PUNCTUATION
from paraserve.text.words import join
from paraserve.types import MAX_HOTWORDS, Hotword, RawFormat, Segment, Word

_LONGEST_SETTING = 4096
_MODES = "offline", "online", "2pass"
_BETWEEN_HOTWORDS = str.maketrans(",，", "  ")
_STAMPED = re.compile(r"[^。？，、?., ]")
_TYPES: dict[str, type | tuple[type, ...]] = {
    "mode": str,
    "wav_name": str,
    "wav_format": str,
    "audio_fs": int,
    "chunk_size": (list, str),
    "chunk_interval": (int, float, str),
    "hotwords": (str, dict),
    "itn": bool,
    "svs_lang": str,
    "svs_itn": bool,
}


@dataclass(frozen=True)
class Settings:
    mode: str
    name: str
    raw: RawFormat | None
    language: str
    numbers: bool
    hotwords: Sequence[Hotword]
    final_label: str
    unused: Sequence[str]

    @staticmethod
    def known(message: Mapping[str, Any]) -> dict[str, Any]:
        given = {name: message[name] for name in _TYPES if message.get(name) is not None}
        for name, value in given.items():
            if not isinstance(value, _TYPES[name]):
                raise InvalidRequestError(f"{name} cannot be a {type(value).__name__}.")
            if name != "hotwords" and isinstance(value, str | list):
                check_size(f"characters in {name}", len(value), _LONGEST_SETTING)
        return given

    @staticmethod
    def size(given: Mapping[str, Any]) -> int:
        """Roughly, in bytes."""
        hotwords = given.get("hotwords", "")
        return len(hotwords) * (1 if isinstance(hotwords, str) else 20)

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> Self:
        mode, headerless = _mode(given), given.get("wav_format", "pcm").lower() == "pcm"
        return cls(
            mode,
            given.get("wav_name", "").encode(errors="replace").decode(),
            RawFormat(sample_rate=given.get("audio_fs", RawFormat.sample_rate))
            if headerless
            else None,
            given.get("svs_lang", ""),
            given.get("itn", True) and given.get("svs_itn", True),
            _read_hotwords(given.get("hotwords", "")),
            _final_label(mode, given),
            [
                name
                for name, used in (("chunk_size", [5, 10, 5]), ("mode", mode))
                if given.get(name, used) != used
            ],
        )


def _mode(given: Mapping[str, Any]) -> str:
    """FunASR's offline server has no modes, so its own client names none, and sends these two."""
    if "mode" not in given and given.keys() >= {"chunk_interval", "wav_format"}:
        return "offline"
    return next((mode for mode in _MODES if mode == given.get("mode")), "2pass")


def _final_label(mode: str, given: Mapping[str, Any]) -> str:
    """In offline mode FunASR's servers differ, and a client waits for its own server's label.

    Those made for the two-pass server send a chunk size with no interval, or as a string.
    """
    if mode != "offline":
        return "2pass-online" if mode == "online" else "2pass-offline"
    size = given.get("chunk_size")
    for_two_passes = isinstance(size, str) or (size and "chunk_interval" not in given)
    return "2pass-offline" if for_two_passes else "offline"


def _read_hotwords(given: str | dict[str, Any]) -> list[Hotword]:
    if isinstance(given, str) and not given.lstrip().startswith("{"):
        words = given.translate(_BETWEEN_HOTWORDS).split(maxsplit=MAX_HOTWORDS)
        check_size("hotwords", len(words), MAX_HOTWORDS)
        return [*map(Hotword, words)]
    try:
        weights = load_json(given, 3 * MAX_HOTWORDS) if isinstance(given, str) else given
        check_size("hotwords", len(weights), MAX_HOTWORDS)
        return [boosted(phrase, float(weight)) for phrase, weight in weights.items()]
    except (ValueError, TypeError, OverflowError):
        raise InvalidRequestError(
            'hotwords must be like {"phrase": 20}, or words with spaces.'
        ) from None


class Deltas:
    """FunASR's clients append what they get, so text is sent once, with the spaces between."""

    def __init__(self) -> None:
        self._before = ""
        self._sent = ""

    def extend(self, text: str, *, closes: bool) -> str:
        """What a sentence has gained. A revision is left for its final to make."""
        spaced = self._spaced(text)
        kept = Prefix.similarity(self._sent, spaced)
        if closes:
            # After a cut for length, words beyond it were sent, and will open the next sentence.
            ahead = self._sent[kept:] if text and kept == len(spaced) else ""
            self._before, self._sent = text or self._before, ahead
        elif 0 < kept < len(self._sent):
            return ""
        else:
            self._sent = spaced
        return spaced[kept:]

    def replace(self, text: str) -> str:
        spaced, self._sent = self._spaced(text), ""
        self._before = text or self._before
        return spaced

    def _spaced(self, text: str) -> str:
        return join([self._before[-1:], text])[len(self._before[-1:]) :]


def timed_text(text: str, segments: Sequence[Segment]) -> dict[str, Any]:
    """`segments` is this server's own addition, for its page."""
    words = [word for segment in segments for word in segment.words]
    clauses: list[list[Word]] = []
    for segment in segments:
        for index, word in enumerate(segment.words):
            if not index or clauses[-1][-1].text[-1] in ANY_PUNCTUATION:
                clauses.append([])
            clauses[-1].append(word)
    own = [each.as_fields() for each in segments]
    if not words:
        return {"text": text, "segments": own}
    stamps = json.dumps([stamp for word in words for stamp in _stamps(word)], separators=(",", ":"))
    return {
        "text": text,
        "timestamp": stamps,
        "stamp_sents": [*map(_clause, clauses)],
        "segments": own,
    }


def _clause(words: list[Word]) -> dict[str, Any]:
    text = " ".join(word.text.replace(" ", "\N{NO-BREAK SPACE}") for word in words)
    bare, spans = text.rstrip(ANY_PUNCTUATION), [*map(_span, words)]
    return {
        "text_seg": bare,
        "punc": text[len(bare) :],
        "start": spans[0][0],
        "end": spans[-1][1],
        "ts_list": spans,
    }


def _stamps(word: Word) -> list[list[int]]:
    """Clients count a stamp for each character of a written number, as they do for Chinese."""
    count = len(_STAMPED.findall(word.text)) if any(map(str.isdigit, word.text)) else 1
    start, end = _span(word)
    return [*map(list, pairwise(start + (end - start) * n // count for n in range(count + 1)))]


def _span(word: Word) -> list[int]:
    return [round(1000 * word.start_seconds), round(1000 * word.end_seconds)]
