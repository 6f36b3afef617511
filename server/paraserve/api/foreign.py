"""What the doors for other servers' clients share."""

from collections.abc import Iterable
from dataclasses import replace

from paraserve.api.gate import Call
from paraserve.config import Config, Hotword
from paraserve.errors import SetupError
from paraserve.models.catalogue import CATALOGUE
from paraserve.recognition.recognizer import Recognizer
from paraserve.results import ModelInfo
from paraserve.text.hotwords import HEAVIEST

_ANY_LANGUAGE = {"", "auto", "multi"}
_LOGGED_CHARACTERS = 64
# Riva's and FunASR's users write about this much for an ordinary boost.
_USUAL_BOOST = 20


async def choose_model(
    core: Recognizer, call: Call, name: str, language: str
) -> tuple[Config, ModelInfo]:
    """Another server's model name gets the language's default. One of ours is never replaced."""
    models = {model.name: model for model in await core.models()}
    foreign = name not in models and name not in CATALOGUE
    languages = () if language.lower() in _ANY_LANGUAGE else tuple(language.split(","))
    info = models[core.route(Config("" if foreign else name, languages=languages)).finals.info.name]
    if name and foreign:
        call.notes |= {"asked_for": name[:_LOGGED_CHARACTERS], "model": info.name}
    return Config(info.name, languages=languages, word_times=info.word_times), info


def readable(config: Config, model: ModelInfo, core: Recognizer, *, numbers: bool) -> Config:
    """For protocols in which text is punctuated whenever the server can do it."""
    numbers &= model.written_numbers
    wanted = replace(config, written_numbers=numbers, punctuation=True)
    try:
        core.route(wanted)
    except SetupError:
        return replace(wanted, punctuation=False)
    return wanted


def boosted(phrase: str, boost: float) -> Hotword:
    return Hotword(phrase, min(boost / _USUAL_BOOST, HEAVIEST) if boost else 1)


def note_unused(call: Call, settings: Iterable[str]) -> None:
    """Names, from the door's own list, the hints that tune another server's insides."""
    if names := sorted(settings):
        call.notes["unused"] = names
