"""Chooses the models that a command loads, from the catalogue alone: nothing is downloaded yet."""

from collections.abc import Sequence

from paraserve.cli import console
from paraserve.errors import SetupError, quoted
from paraserve.models.store.catalogue import CATALOGUE, DEFAULT_MODEL, DEFAULT_PUNCTUATION, Entry
from paraserve.text.languages import language_codes
from paraserve.types import Config

_TOYS, _TOY_PUNCTUATION = {"demo", "demo-streaming"}, "demo-punct"
_PUNCTUATES_WITH_NUMBERS = "sense-voice"


def speech_models(given: Sequence[str], tags: Sequence[str]) -> list[str]:
    """`given` is from --model, and `tags` from --language."""
    languages = language_codes(tags)
    if not languages:
        return [*given] or [DEFAULT_MODEL]
    speech = [
        each for each in given if _source(each) not in {DEFAULT_PUNCTUATION, _TOY_PUNCTUATION}
    ]
    if any(_may_know(model, languages) for model in speech):
        return [*given]

    spoken = " and ".join(languages)
    entries = CATALOGUE[DEFAULT_MODEL], *CATALOGUE.values()
    able = next((entry for entry in entries if _knows(entry, languages)), None)
    if not able:
        raise SetupError(
            f"No model in the catalogue knows {quoted(spoken)}. `paraserve models` lists their"
            " languages, by codes such as fr. --model also takes a folder or a hub id."
        )
    if given:
        raise SetupError(
            f"--model {', '.join(given)} does not know {spoken}. Use --model {able.name}."
        )
    console.report(f"Using {able.name} ({able.megabytes} MB), which knows {spoken}.")
    return [able.name]


def punctuation_model(models: Sequence[str], config: Config) -> str:
    """Empty if none is of use. The engine also passes it over for models that always punctuate."""
    sources = set(map(_source, models))
    name = _TOY_PUNCTUATION if sources <= _TOYS else DEFAULT_PUNCTUATION
    if not config.punctuation or not _knows(CATALOGUE[name], language_codes(config.languages)):
        return ""
    if config.written_numbers and sources == {_PUNCTUATES_WITH_NUMBERS}:
        return ""
    return name


def _may_know(model: str, languages: Sequence[str]) -> bool:
    """The languages of a folder or a hub id are known only once it is loaded."""
    entry = CATALOGUE.get(_source(model))
    return not entry or _knows(entry, languages)


def _knows(entry: Entry, languages: Sequence[str]) -> bool:
    return set(languages) <= set(entry.languages)


def _source(model: str) -> str:
    """NAME=SOURCE only renames a model. NAME:de=SOURCE changes its languages, so it stays whole."""
    name, _, source = model.rpartition("=")
    return model if ":" in name else source
