"""What a caller can ask for."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple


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


@dataclass(frozen=True)
class Finalise:
    """Placed among a live stream's packets, ends the sentence at that point of the audio."""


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
