"""Picks the models for a request, and refuses options that they cannot honour."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from paraserve.config import Config
from paraserve.errors import InvalidRequestError, SetupError, UnknownModelError
from paraserve.recognition.link import ModelLink

_SHOWN_CHARACTERS = 100


@dataclass(frozen=True)
class Route:
    config: Config
    """With its languages reduced to codes such as `zh`."""
    finals: ModelLink
    interims: ModelLink


def route(config: Config, models: Sequence[ModelLink]) -> Route:
    codes = (re.split("[-_]", tag.strip().lower())[0] for tag in config.languages)
    languages = tuple(dict.fromkeys(filter(None, codes)))
    finals = (
        _named(config.model, languages, models) if config.model else _speaking(languages, models)
    )
    info = finals.info
    if config.word_times and not info.word_times:
        raise SetupError(f"{info.name} runs unmodified and gives no word times; leave them off.")
    if config.written_numbers and not info.written_numbers:
        raise SetupError(f"{info.name} cannot write numbers; use sense-voice, or leave them off.")
    # A streaming model gives the interims only if it knows whatever may be spoken.
    expected = languages or (info.languages if info.written_numbers else info.languages[:1])
    streaming = (
        each for each in (finals, *models) if each.info.streaming and _knows(each, expected)
    )
    return Route(replace(config, languages=languages), finals, next(streaming, finals))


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
