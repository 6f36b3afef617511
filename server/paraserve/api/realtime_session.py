"""The settings of a transcription session in OpenAI's Realtime protocol."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

from paraserve.audio.samples import HIGHEST_RATE, LOWEST_RATE
from paraserve.errors import InvalidRequestError, check_size
from paraserve.recognition.live import check_options
from paraserve.text.hotwords import LONGEST_PHRASE
from paraserve.types import MOST_HOTWORDS, MOST_LANGUAGES, Encoding, LiveOptions, RawFormat

T = TypeVar("T")

_FORMATS = {
    "audio/pcm": RawFormat(Encoding.PCM16, 24_000),
    "audio/pcmu": RawFormat(Encoding.MULAW, 8_000),
    "audio/pcma": RawFormat(Encoding.ALAW, 8_000),
}
_UNUSED = {
    "prompt",
    "delay",
    "include",
    "noise_reduction",
    "threshold",
    "prefix_padding_ms",
    "idle_timeout_ms",
}
# Semantic turns need a language model, so a pause stands in for each eagerness.
_PAUSES_MS = {"low": 1200, "high": 400}


@dataclass(frozen=True)
class Session:
    raw: RawFormat = _FORMATS["audio/pcm"]
    model: str = ""
    languages: tuple[str, ...] = ()
    keywords: tuple[str, ...] = ()
    server_turns: bool = True
    silence_ms: int = LiveOptions.end_silence_ms
    unused: frozenset[str] = frozenset()

    @property
    def options(self) -> LiveOptions:
        return LiveOptions(True, self.silence_ms, speech_events=self.server_turns)

    def streams_like(self, other: Self) -> bool:
        """Whether a live stream can go from one to the other."""
        names = "raw", "model", "languages", "server_turns"
        return all(getattr(self, name) == getattr(other, name) for name in names)

    def updated(self, message: Mapping[str, Any]) -> Self:
        """Takes a message with a `session`. What that leaves out stays."""
        given = _get(message, "session", dict) or {}
        if given.get("type", "transcription") != "transcription":
            raise InvalidRequestError('This server only transcribes; set the type "transcription".')
        audio = _get(_get(given, "audio", dict) or {}, "input", dict) or {}
        text, turns = (
            _get(audio, name, dict) or {} for name in ("transcription", "turn_detection")
        )
        new: dict[str, Any] = {}
        if form := _get(audio, "format", dict):
            new["raw"] = _read_format(form)
        if (model := _get(text, "model", str)) is not None:
            new["model"] = model[:LONGEST_PHRASE]
        if "language" in text or "languages" in text:
            listed = {"languages": text.get("languages") or [text.get("language") or ""]}
            new["languages"] = _strings(listed, "languages", MOST_LANGUAGES)
        if "keywords" in text:
            new["keywords"] = _strings(text, "keywords", MOST_HOTWORDS)
        if "turn_detection" in audio:
            pause = _PAUSES_MS.get(_get(turns, "eagerness", str) or "", Session.silence_ms)
            new["server_turns"] = audio["turn_detection"] is not None
            new["silence_ms"] = _get(turns, "silence_duration_ms", int) or pause
        unused = {
            name for part in (given, audio, text, turns) for name in _UNUSED if part.get(name)
        }
        session = replace(self, **new, unused=self.unused | unused)
        check_options(session.options)
        return session

    def fields(self, session_id: str) -> dict[str, Any]:
        kind = next(name for name, raw in _FORMATS.items() if raw.encoding is self.raw.encoding)
        turns = {"type": "server_vad", "silence_duration_ms": self.silence_ms}
        audio = {
            "format": {"type": kind}
            | ({"rate": self.raw.sample_rate} if kind == "audio/pcm" else {}),
            "transcription": {
                "model": self.model,
                "languages": self.languages,
                "keywords": self.keywords,
            },
            "turn_detection": turns if self.server_turns else None,
        }
        return {
            "id": f"sess_{session_id}",
            "object": "realtime.transcription_session",
            "type": "transcription",
            "audio": {"input": audio},
        }


def read_lifetime(message: Mapping[str, Any]) -> int:
    """Of a client secret, in seconds."""
    seconds = _get(_get(message, "expires_after", dict) or {}, "seconds", int)
    if seconds is not None and not 10 <= seconds <= 7200:
        raise InvalidRequestError("expires_after.seconds must be 10 to 7200.")
    return seconds or 600


def _read_format(given: Mapping[str, Any]) -> RawFormat:
    if not (raw := _FORMATS.get(_get(given, "type", str) or "audio/pcm")):
        raise InvalidRequestError(f"The format's type must be one of {', '.join(_FORMATS)}.")
    if not LOWEST_RATE <= (rate := _get(given, "rate", int) or raw.sample_rate) <= HIGHEST_RATE:
        raise InvalidRequestError(f"The format's rate must be {LOWEST_RATE} to {HIGHEST_RATE}.")
    return replace(raw, sample_rate=rate)


def _strings(fields: Mapping[str, Any], name: str, most: int) -> tuple[str, ...]:
    check_size(name, len(values := _get(fields, name, list) or []), most)
    if not all(isinstance(each, str) and len(each) <= LONGEST_PHRASE for each in values):
        raise InvalidRequestError(f"{name} must be strings of up to {LONGEST_PHRASE} characters.")
    return tuple(filter(None, values))


def _get(fields: Mapping[str, Any], name: str, kind: type[T]) -> T | None:
    if not ((value := fields.get(name)) is None or isinstance(value, kind)):
        raise InvalidRequestError(f"{name} cannot be a {type(value).__name__}.")
    return value
