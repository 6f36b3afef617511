"""What a caller gets back. Times are seconds from the start of the audio."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Word:
    """A word, or one Chinese character."""

    text: str
    start_seconds: float
    end_seconds: float
    confidence: float


@dataclass(frozen=True)
class Segment:
    """A stretch of speech between pauses."""

    text: str
    start_seconds: float
    end_seconds: float
    words: Sequence[Word] = field(default_factory=list)
    language: str = ""
    """Like `emotion` and `event`, given only by a model that detects it."""
    emotion: str = ""
    event: str = ""
    channel: int = 0
    """Counted from 1 if channels are transcribed separately."""

    def as_fields(self) -> dict[str, Any]:
        """What `dataclasses.asdict` gives, in a fraction of its time."""
        return vars(self) | {"words": [vars(word) for word in self.words]}


@dataclass(frozen=True)
class Transcript:
    text: str
    segments: Sequence[Segment]
    audio_seconds: float
    model: str
    channel_texts: Sequence[str] = ()
    """If channels are transcribed separately, the text of each."""


@dataclass(frozen=True)
class Update:
    """One result of a live stream. It replaces its channel's interim; a final is never revised."""

    segment: Segment
    is_final: bool
    processed_seconds: float


@dataclass(frozen=True)
class ModelInfo:
    name: str
    languages: Sequence[str]
    streaming: bool
    device: str
    precision: str
    rebuilt: bool
    """False when the export runs unmodified: on the CPU, one item at a time."""
    word_times: bool
    written_numbers: bool
    note: str = ""
    punctuation: bool = False
