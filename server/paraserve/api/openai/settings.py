"""The settings of a transcription session in OpenAI's Realtime protocol."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

from paraserve.audio.samples import HIGHEST_RATE, LOWEST_RATE
from paraserve.errors import InvalidRequestError, check_size, quoted
from paraserve.recognition.live.stream import check_options
from paraserve.text.hotwords import LONGEST_PHRASE
from paraserve.types import MAX_HOTWORDS, MAX_LANGUAGES, Encoding, LiveOptions, RawFormat

T = TypeVar("T")

_FORMATS = {
    "audio/pcm": RawFormat(Encoding.PCM16, 24_000),
    "audio/pcmu": RawFormat(Encoding.MULAW, 8_000),
    "audio/pcma": RawFormat(Encoding.ALAW, 8_000),
}
_BETA_FORMATS = {"pcm16": "audio/pcm", "g711_ulaw": "audio/pcmu", "g711_alaw": "audio/pcma"}
# The protocol's beta had the fields of `audio.input` in the session itself, under these names.
_BETA_FIELDS = {
    "input_audio_format": "format",
    "input_audio_transcription": "transcription",
    "input_audio_noise_reduction": "noise_reduction",
    "turn_detection": "turn_detection",
}
_DESCRIBES_AUDIO = re.compile("format|rate|channel|encoding|codec", re.IGNORECASE)
_TURN_KINDS = "server_vad", "semantic_vad"
# At OpenAI, switching to this model turns detection off, so its clients commit each turn.
_MANUAL_TURNS_MODEL = "gpt-live-transcribe"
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

    @classmethod
    def for_model(cls, model: str) -> Self:
        return cls(model=model, server_turns=model != _MANUAL_TURNS_MODEL)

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
        _refuse_unread(message)
        audio = _audio_input(given)
        text, turns = (
            _get(audio, name, dict) or {} for name in ("transcription", "turn_detection")
        )
        _refuse_unread(text)
        new: dict[str, Any] = {}
        if form := _get(audio, "format", dict):
            new["raw"] = _read_format(form)
        if (model := _get(text, "model", str)) is not None:
            new["model"] = model[:LONGEST_PHRASE]
        if model == _MANUAL_TURNS_MODEL and self.model != model:
            new["server_turns"] = False
        if "language" in text or "languages" in text:
            listed = {"languages": text.get("languages") or [text.get("language") or ""]}
            new["languages"] = _strings(listed, "languages", MAX_LANGUAGES)
        if "keywords" in text:
            new["keywords"] = _strings(text, "keywords", MAX_HOTWORDS)
        if "turn_detection" in audio:
            if (_get(turns, "type", str) or "server_vad") not in _TURN_KINDS:
                raise InvalidRequestError(
                    f"turn_detection must be null, or of the type {' or '.join(_TURN_KINDS)}."
                )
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


def _audio_input(session: Mapping[str, Any]) -> dict[str, Any]:
    """`audio.input`, with the beta's fields moved into it."""
    audio = _get(session, "audio", dict) or {}
    fields = dict(_get(audio, "input", dict) or {})
    _refuse_unread(session, "input_audio_format", "output_audio_format")
    _refuse_unread(audio)
    _refuse_unread(fields, "format")
    for beta_name, name in _BETA_FIELDS.items():
        if beta_name not in session:
            continue
        value = _read_beta_format(session) if name == "format" else session[beta_name]
        if fields.get(name) and fields[name] != value:
            raise InvalidRequestError(f"Give either {beta_name} or audio.input.{name}, not both.")
        fields[name] = value
    return fields


def _refuse_unread(fields: Mapping[str, Any], *known: str) -> None:
    """Other unknown fields are harmless, but audio read in the wrong format gives wrong text."""
    for name, value in fields.items():
        is_mono = name == "channels" and value == 1
        if name not in known and value and not is_mono and _DESCRIBES_AUDIO.search(name):
            raise InvalidRequestError(
                f"There is no setting {quoted(name)} here. Send one channel, and describe it with"
                " the type and rate of session.audio.input.format."
            )


def _read_beta_format(session: Mapping[str, Any]) -> dict[str, str] | None:
    name = _get(session, "input_audio_format", str)
    if name is None:
        return None
    if name not in _BETA_FORMATS:
        raise InvalidRequestError(f"input_audio_format must be one of {', '.join(_BETA_FORMATS)}.")
    return {"type": _BETA_FORMATS[name]}


def _read_format(given: Mapping[str, Any]) -> RawFormat:
    _refuse_unread(given, "rate")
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
