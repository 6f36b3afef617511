"""SubRip and WebVTT."""

import html
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from paraserve.text.sentences import Link, find_links
from paraserve.text.words import is_unspaced
from paraserve.types import Segment, Word

# In columns, of which a Chinese character takes two: 42 letters, or 16 characters.
_LATIN_LINE, _CHINESE_LINE = 42, 32
_LONGEST_SECONDS, _SHORTEST_SECONDS = 7, 1
_PAUSE_SECONDS = 0.5
_READ_CHARACTERS_PER_SECOND = 20
# Longer runs are split near their middle, so that halving always makes headway.
_FEW_PIECES = 32
_CLAUSES = ",;:，、；："


@dataclass(frozen=True)
class _Piece:
    word: Word
    text: str
    """With the space before it."""
    columns: int
    link: Link
    """To the next piece."""


@dataclass
class _Cue:
    start: float
    end: float
    lines: list[str]
    channel: int


def srt(segments: Sequence[Segment]) -> str:
    """The segments need their words."""
    blocks = []
    for number, cue in enumerate(_cues(segments), 1):
        # SubRip has no escapes, so what a player would take for a tag gets a look-alike.
        text = "\n".join(cue.lines).translate(str.maketrans("<>{}", "‹›｛｝"))
        speaker = f"[{cue.channel:d}] " if cue.channel else ""
        blocks.append(f"{number}\n{_span(cue).replace('.', ',')}\n{speaker}{text}\n\n")
    return "".join(blocks)


def vtt(segments: Sequence[Segment]) -> str:
    blocks = ["WEBVTT\n\n"]
    for cue in _cues(segments):
        text = html.escape("\n".join(cue.lines), quote=False)
        speaker = f"<v Channel {cue.channel:d}>" if cue.channel else ""
        blocks.append(f"{_span(cue)}\n{speaker}{text}\n\n")
    return "".join(blocks)


WRITERS = {"srt": srt, "vtt": vtt}


def _cues(segments: Sequence[Segment]) -> list[_Cue]:
    cues = []
    for segment in segments:
        width = _CHINESE_LINE if any(map(is_unspaced, segment.text)) else _LATIN_LINE
        for sentence in _sentences(_pieces(segment)):
            for part in _fitted(sentence, 2, width):
                lines = [_text(line) for line in _fitted(part, 1, width)]
                start, end = part[0].word.start_seconds, part[-1].word.end_seconds
                cues.append(_Cue(start, end, lines, segment.channel))
    cues.sort(key=lambda cue: cue.start)
    # A cue stays up long enough to read, but gives way to its speaker's next.
    next_start: dict[int, float] = {}
    for cue in reversed(cues):
        lingering = min(cue.start + _reading_seconds(cue), next_start.get(cue.channel, math.inf))
        cue.end, next_start[cue.channel] = max(cue.end, lingering, cue.start + 0.001), cue.start
    return cues


def _reading_seconds(cue: _Cue) -> float:
    seconds = len(" ".join(cue.lines)) / _READ_CHARACTERS_PER_SECOND
    return min(max(seconds, _SHORTEST_SECONDS), _LONGEST_SECONDS)


def _pieces(segment: Segment) -> Iterator[_Piece]:
    links = find_links([word.text for word in segment.words], segment.language)
    done = 0
    for word in segment.words:
        end = segment.text.index(word.text, done) + len(word.text)
        text = re.sub(r"\s+", " ", segment.text[done:end])
        columns = len(text) + sum(map(is_unspaced, text))
        yield _Piece(word, text, columns, next(links, Link.SENTENCE_END))
        done = end


def _sentences(pieces: Iterator[_Piece]) -> Iterator[list[_Piece]]:
    sentence: list[_Piece] = []
    for piece in pieces:
        if sentence and _ends_cue(sentence[-1], piece):
            yield sentence
            sentence = []
        sentence.append(piece)
    if sentence:
        yield sentence


def _ends_cue(piece: _Piece, following: _Piece) -> bool:
    if piece.link is Link.LOOSE:
        return _gap(piece, following) >= _PAUSE_SECONDS
    return piece.link is Link.SENTENCE_END


def _fitted(pieces: list[_Piece], lines: int, width: int) -> list[list[_Piece]]:
    """Halves at the best break until each part fits in that many lines."""
    seconds = pieces[-1].word.end_seconds - pieces[0].word.start_seconds
    heads = [*accumulate((e.columns for e in pieces), initial=-pieces[0].text.startswith(" "))]
    if lines == 1:
        fits = heads[-1] <= width
    else:
        may_fit = heads[-1] <= lines * (width + 1) or len(pieces) <= _FEW_PIECES
        fits = may_fit and seconds <= _LONGEST_SECONDS and len(_fitted(pieces, 1, width)) <= lines
    if fits or len(pieces) == 1:
        return [pieces]
    whole, margin = heads[-1], len(pieces) // 4 * (len(pieces) > _FEW_PIECES)

    def merit(at: int) -> tuple[bool, bool, float]:
        """Not between bound words. Then a clause's end, then a breath, and otherwise the middle."""
        unbound = pieces[at - 1].link is not Link.BOUND
        head = heads[at]
        clause = pieces[at - 1].text[-1] in _CLAUSES
        ease = 0.3 * clause + _gap(pieces[at - 1], pieces[at]) - abs(head / whole - 0.5)
        return unbound, max(head, whole - head) <= lines * width, ease

    at = max(range(1 + margin, len(pieces) - margin), key=merit)
    return _fitted(pieces[:at], lines, width) + _fitted(pieces[at:], lines, width)


def _gap(before: _Piece, after: _Piece) -> float:
    return after.word.start_seconds - before.word.end_seconds


def _text(pieces: list[_Piece]) -> str:
    return "".join(piece.text for piece in pieces).strip()


def _span(cue: _Cue) -> str:
    return f"{_clock(cue.start)} --> {_clock(cue.end)}"


def _clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
