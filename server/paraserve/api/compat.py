"""What the APIs for other servers' clients share."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace

from paraserve.api.call import Call
from paraserve.errors import SetupError
from paraserve.recognition.recognizer import Recognizer
from paraserve.text.languages import spoken_languages
from paraserve.types import MAX_LANGUAGES, AudioWarning, Config, ModelInfo, Segment

_ANY_LANGUAGE = {"", "auto", "multi"}
_LOGGED_CHARACTERS = 64
_WARNINGS_IN_A_HEADER = 20
_HEADER_CHARACTERS = 150


async def choose_model(
    recognizer: Recognizer, call: Call, name: str, language: str
) -> tuple[Config, ModelInfo]:
    """Another server's model name gets the language's default. One of ours is never replaced."""
    models = {model.name: model for model in await recognizer.models()}
    unknown = name not in models and name not in call.options.catalogue_names
    languages = (
        () if language.lower() in _ANY_LANGUAGE else tuple(language.split(",", MAX_LANGUAGES))
    )
    route = recognizer.route(Config("" if unknown else name, languages=languages))
    info = models[route.finals.description.name]
    if name and unknown:
        call.notes["asked_for"] = name[:_LOGGED_CHARACTERS]
    return Config(info.name, languages=route.config.languages, word_times=info.word_times), info


def readable(config: Config, model: ModelInfo, recognizer: Recognizer, *, numbers: bool) -> Config:
    """For protocols in which text is punctuated whenever the server can do it."""
    wanted = replace(config, written_numbers=numbers and model.written_numbers, punctuation=True)
    try:
        recognizer.route(wanted)
    except SetupError:
        return replace(wanted, punctuation=False)
    return wanted


def note_unused(call: Call, settings: Iterable[str]) -> None:
    """Logs the names of settings that only mean something to another server."""
    names = {*settings, *call.notes.get("unused", ())}
    if names:
        call.notes["unused"] = sorted(names)


def language_fields(segments: Iterable[Segment]) -> dict[str, object]:
    """For OpenAI's results, in which an empty list means that none could be told."""
    return {"languages": [{"code": each} for each in spoken_languages(segments)]}


def warning_fields(warnings: Sequence[AudioWarning]) -> dict[str, object]:
    """Our own addition to a JSON result."""
    return {"warnings": [*map(vars, warnings)]} if warnings else {}


def gravest(warnings: Sequence[AudioWarning]) -> list[AudioWarning]:
    """As many as a header holds. A run of beeps must not push out the news of lost speech."""
    return sorted(warnings, key=lambda each: each.kind == "not-speech")[:_WARNINGS_IN_A_HEADER]


def warning_headers(warnings: Sequence[AudioWarning]) -> dict[str, str]:
    """For a result that has no place for them."""
    messages = [each.message[:_HEADER_CHARACTERS] for each in gravest(warnings)]
    return {"x-paraserve-warnings": json.dumps(messages)} if messages else {}
