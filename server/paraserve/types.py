"""What a caller asks for, and what it gets back. Times are seconds from the start of the audio."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

MAX_HOTWORDS, MAX_LANGUAGES = 10_000, 64


class Encoding(StrEnum):
    """Sample formats of audio with no header. All are little-endian."""

    PCM16 = "pcm16"
    FLOAT32 = "float32"
    MULAW = "mulaw"
    ALAW = "alaw"

    @property
    def sample_bytes(self) -> int:
        return {"pcm16": 2, "float32": 4}.get(self, 1)


@dataclass(frozen=True)
class RawFormat:
    encoding: Encoding = Encoding.PCM16
    sample_rate: int = 16_000
    channels: int = 1

    @property
    def frame_bytes(self) -> int:
        return self.encoding.sample_bytes * self.channels


class Hotword(NamedTuple):
    """A phrase to favour, written as it is spoken."""

    text: str
    weight: float = 1
    """Above 0 and at most 5."""


@dataclass(frozen=True)
class Config:
    model: str = ""
    """Empty for the server's default."""
    raw: RawFormat | None = None
    """None when the audio starts with a header that describes it."""
    word_times: bool = False
    languages: Sequence[str] = ()
    """Those that may be spoken, such as `zh` or `en-US`. With no model named, they choose one."""
    written_numbers: bool = False
    """Numbers, dates, money and phone numbers in digits."""
    separate_channels: bool = False
    """Transcribes each channel by itself, instead of their mix."""
    punctuation: bool = False
    hotwords: Sequence[Hotword] = ()


@dataclass(frozen=True)
class LiveOptions:
    interim_results: bool = True
    end_silence_ms: int = 600
    """The pause that ends a sentence."""
    max_sentence_ms: int = 20_000
    speech_events: bool = False
    """Adds updates for when speech starts and ends."""


@dataclass(frozen=True)
class Finalise:
    """Placed among a live stream's packets, ends the sentence at that point of the audio."""


@dataclass(frozen=True)
class Reconfigure:
    """Placed among a live stream's packets, changes these from that point. None keeps one."""

    hotwords: Sequence[Hotword] | None = None
    end_silence_ms: int | None = None
    max_sentence_ms: int | None = None


Packet = bytes | bytearray | memoryview | Finalise | Reconfigure
"""Audio may also be any other bytes-like object, such as a numpy array."""


@dataclass(frozen=True)
class Credentials:
    """How a client reaches a server. Any of the files turns TLS on."""

    api_key: str = field(default="", repr=False)
    tls: bool = False
    ca: str | Path | None = None
    """The authority that signed the server's certificate, if it is not a public one."""
    cert: str | Path | None = None
    """With `key`, the client's own certificate, for mutual TLS."""
    key: str | Path | None = None


@dataclass(frozen=True)
class Word:
    """A word, or one Chinese character."""

    text: str
    start_seconds: float
    end_seconds: float
    confidence: float


@dataclass(frozen=True)
class Segment:
    """A sentence, or a turn between long pauses."""

    text: str
    start_seconds: float
    end_seconds: float
    words: Sequence[Word] = field(default_factory=list)
    language: str = ""
    """The one that was spoken, such as `en`. Empty if the speech does not tell."""
    emotion: str = ""
    """Like `event`, given only by a model that detects it."""
    event: str = ""
    channel: int = 0
    """Counted from 1 if channels are transcribed separately."""

    def as_fields(self) -> dict[str, Any]:
        """What `dataclasses.asdict` gives, in a fraction of its time."""
        return vars(self) | {"words": [vars(word) for word in self.words]}


@dataclass(frozen=True)
class AudioWarning:
    """A stretch of the audio whose text may be missing."""

    kind: str
    """`damaged`, `missing`, `cut-off`, `stale-length`, `not-speech`, `no-words` or `hotword`."""
    message: str
    start_seconds: float
    end_seconds: float


@dataclass(frozen=True)
class Transcript:
    text: str
    segments: Sequence[Segment]
    audio_seconds: float
    model: str
    channel_texts: Sequence[str] = ()
    """If channels are transcribed separately, the text of each."""
    warnings: Sequence[AudioWarning] = ()
    language: str = ""
    """The one that its segments have for the longest time."""


@dataclass(frozen=True)
class Update:
    """One result of a live stream. It replaces its channel's interim; a final is never revised."""

    segment: Segment
    is_final: bool
    processed_seconds: float
    warnings: Sequence[AudioWarning] = ()
    """Only on a final, for the audio since the one before."""
    ended_by: str = ""
    """On a final: `pause`, `length`, `request` or `end` of the audio."""
    event: str = ""
    """`speech-started` or `speech-ended`, at the segment's times. Such an update has no text."""


@dataclass(frozen=True)
class Progress:
    """How far a recording has got."""

    segments: Sequence[Segment]
    """Those that are new. Each channel's come in order."""
    processed_seconds: float
    fraction: float
    """An estimate, from 0 to 1."""
    transcript: Transcript | None = None
    """Only in the last."""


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
    vad: str = ""
    """What decides which audio reaches it: `silero`, `level` or `off`."""


def as_bytes(audio: Any) -> bytes:
    return audio if isinstance(audio, bytes) else memoryview(audio).tobytes()


def in_order(segments: list[Segment]) -> list[Segment]:
    """As a transcript has them, from each channel's in its own order."""
    if not any(each.channel for each in segments):
        return segments
    return sorted(segments, key=lambda each: (each.start_seconds, each.channel))
