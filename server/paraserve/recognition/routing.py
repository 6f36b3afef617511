"""Picks the models for a request, and refuses options that they cannot honour."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from paraserve.config import Config
from paraserve.errors import InvalidRequestError, SetupError, UnknownModelError
from paraserve.recognition.link import ModelLink
from paraserve.results import ModelInfo

_SHOWN_CHARACTERS = 100


@dataclass(frozen=True)
class Route:
    config: Config
    """With its languages reduced to codes such as `zh`."""
    finals: ModelLink
    interims: ModelLink
    punctuator: ModelLink | None


def describe(loaded: Sequence[ModelLink]) -> list[ModelInfo]:
    """The speech models."""
    punctuated = any(each.card.punctuates for each in loaded)
    return [
        replace(each.info, punctuation=punctuated or each.card.writes_text)
        for each in loaded
        if not each.card.punctuates
    ]


def route(config: Config, loaded: Sequence[ModelLink]) -> Route:
    models = [each for each in loaded if not each.card.punctuates]
    codes = (re.split("[-_]", tag.strip().lower())[0] for tag in config.languages)
    languages = tuple(dict.fromkeys(filter(None, codes)))
    finals = (
        _named(config.model, languages, models) if config.model else _speaking(languages, models)
    )
    info = finals.info
    if config.word_times and not info.word_times:
        raise SetupError(f"{info.name} runs unmodified and gives no word times; leave them off.")
    if config.written_numbers and not info.written_numbers:
        raise SetupError(
            f"{info.name} cannot write numbers, which works only for Mandarin and English."
        )
    # A streaming model gives the interims only if it knows whatever may be spoken.
    expected = languages or (info.languages if finals.card.writes_text else info.languages[:1])
    streaming = (
        each for each in (finals, *models) if each.info.streaming and _knows(each, expected)
    )
    config = replace(config, languages=languages)
    return Route(config, finals, next(streaming, finals), _punctuator(config, finals, loaded))


def _punctuator(config: Config, finals: ModelLink, loaded: Sequence[ModelLink]) -> ModelLink | None:
    if not config.punctuation or finals.card.always_punctuated:
        return None
    if finals.card.writes_text and config.written_numbers:
        return None
    able = (each for each in loaded if each.card.punctuates and _knows(each, config.languages))
    if punctuator := next(able, None):
        return punctuator
    if finals.card.writes_text:
        raise SetupError(f"{finals.info.name} punctuates only if written numbers are on as well.")
    raise SetupError(
        "No punctuation model is loaded. Add --model punct-zh-en (for the toys, demo-punct) to the"
        " server's models, or leave punctuation off."
    )


def _named(name: str, languages: Sequence[str], models: Sequence[ModelLink]) -> ModelLink:
    model = next((each for each in models if each.info.name == name), None)
    if not model:
        raise UnknownModelError(f"No model is named {name[:_SHOWN_CHARACTERS]!r}. {_offer(models)}")
    if not _knows(model, languages):
        raise InvalidRequestError(f"{name} does not know {_list(languages)}. {_offer(models)}")
    return model


def _speaking(languages: Sequence[str], models: Sequence[ModelLink]) -> ModelLink:
    """Offline models come first, then those whose main language it is, then the first loaded."""
    able = [each for each in models if _knows(each, languages)]
    if not able:
        raise UnknownModelError(f"No model knows {_list(languages)}. {_offer(models)}")

    def rank(model: ModelLink) -> tuple[bool, bool]:
        return model.info.streaming, bool(languages) and model.info.languages[0] != languages[0]

    return min(able, key=rank)


def _knows(model: ModelLink, languages: Sequence[str]) -> bool:
    return set(languages) <= set(model.info.languages)


def _list(languages: Sequence[str]) -> str:
    return repr(" and ".join(languages)[:_SHOWN_CHARACTERS])


def _offer(models: Sequence[ModelLink]) -> str:
    offers = (f"{each.info.name} ({' '.join(each.info.languages)})" for each in models)
    return f"This server has: {', '.join(offers)}."
