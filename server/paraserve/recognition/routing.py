"""Picks the models for a request, and refuses options that they cannot honour."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from paraserve.errors import InvalidRequestError, SetupError, UnknownModelError, check_size, quoted
from paraserve.messages.description import ModelDescription, ModelKind
from paraserve.recognition.model_client import ModelClient
from paraserve.text import numbers
from paraserve.text.languages import language_codes
from paraserve.types import MAX_LANGUAGES, Config, ModelInfo

_LONGEST_TAG = 64


@dataclass(frozen=True)
class Route:
    config: Config
    """With its languages reduced to codes such as `zh`."""
    finals: ModelClient
    interims: ModelClient
    punctuator: ModelClient | None
    vad: ModelClient | None
    """None unless Silero is in use."""


def describe(loaded: Sequence[ModelClient]) -> list[ModelInfo]:
    """The speech models."""
    punctuated = any(each.description.kind is ModelKind.PUNCTUATION for each in loaded)
    models = (each.description for each in loaded if each.description.transcribes)
    return [
        ModelInfo(
            name=model.name,
            languages=[*model.languages],
            streaming=model.kind is ModelKind.STREAMING,
            device=model.device,
            precision=model.precision,
            rebuilt=model.rebuilt,
            word_times=model.word_times,
            written_numbers=_can_write_numbers(model),
            note=model.note,
            vad=model.vad,
            punctuation=punctuated or model.writes_text,
        )
        for model in models
    ]


def route(config: Config, loaded: Sequence[ModelClient]) -> Route:
    models = [each for each in loaded if each.description.transcribes]
    check_size("languages", len(config.languages), MAX_LANGUAGES)
    check_size("characters in a language", max(map(len, config.languages), default=0), _LONGEST_TAG)
    languages = language_codes(config.languages)
    finals = (
        _named(config.model, languages, models) if config.model else _speaking(languages, models)
    )
    info = finals.description
    if config.word_times and not info.word_times:
        raise SetupError(f"{info.name} runs unmodified and gives no word times; leave them off.")
    if config.written_numbers and not _can_write_numbers(info):
        raise SetupError(
            f"{info.name} cannot write numbers, which works only for Mandarin and English."
        )
    # A streaming model gives the interims only if it knows whatever may be spoken.
    expected = languages or (
        info.languages if finals.description.writes_text else info.languages[:1]
    )
    others = [each for each in models if expected and each.description.languages]
    streaming = (
        each
        for each in (finals, *others)
        if each.description.kind is ModelKind.STREAMING and _knows(each, expected)
    )
    config = replace(config, languages=languages)
    vad = next((each for each in loaded if each.description.kind is ModelKind.VAD), None)
    return Route(config, finals, next(streaming, finals), _punctuator(config, finals, loaded), vad)


def _can_write_numbers(model: ModelDescription) -> bool:
    return model.writes_text or numbers.LANGUAGES.issuperset(model.languages or [""])


def _punctuator(
    config: Config, finals: ModelClient, loaded: Sequence[ModelClient]
) -> ModelClient | None:
    if not config.punctuation or finals.description.always_punctuated:
        return None
    if finals.description.writes_text and config.written_numbers:
        return None
    able = (
        each
        for each in loaded
        if each.description.kind is ModelKind.PUNCTUATION and _knows(each, config.languages)
    )
    if punctuator := next(able, None):
        return punctuator
    if finals.description.writes_text:
        raise SetupError(
            f"{finals.description.name} punctuates only if written numbers are on as well."
        )
    raise SetupError(
        "No punctuation model is loaded. Add --model punct-zh-en (for the toys, demo-punct) to the"
        " server's models, or leave punctuation off."
    )


def _named(name: str, languages: Sequence[str], models: Sequence[ModelClient]) -> ModelClient:
    model = next((each for each in models if each.description.name == name), None)
    if not model:
        raise UnknownModelError(f"No model is named {quoted(name)}. {_offer(models)}")
    if not _knows(model, languages):
        raise InvalidRequestError(f"{name} does not know {_list(languages)}. {_offer(models)}")
    return model


def _speaking(languages: Sequence[str], models: Sequence[ModelClient]) -> ModelClient:
    """Offline models come first, then those whose main language it is, then the first loaded."""
    able = [each for each in models if _knows(each, languages)]
    if not able:
        raise UnknownModelError(f"No model knows {_list(languages)}. {_offer(models)}")

    def rank(model: ModelClient) -> tuple[bool, bool, bool]:
        known = model.description.languages
        is_main = not languages or [*known[:1]] == [languages[0]]
        return (
            bool(languages) and not known,
            model.description.kind is ModelKind.STREAMING,
            not is_main,
        )

    return min(able, key=rank)


def _knows(model: ModelClient, languages: Sequence[str]) -> bool:
    """One whose languages are not known is given the benefit of the doubt."""
    return not (known := model.description.languages) or set(languages) <= set(known)


def _list(languages: Sequence[str]) -> str:
    return quoted(" and ".join(languages))


def _offer(models: Sequence[ModelClient]) -> str:
    offers = (
        f"{each.description.name} ({' '.join(each.description.languages) or 'any'})"
        for each in models
    )
    return f"This server has: {', '.join(offers)}."
