"""From what a user typed to a folder on disk: a name in the catalogue, a folder, or a hub id."""

import importlib.util
import logging
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from paraserve.errors import SetupError
from paraserve.models.store import hubs
from paraserve.models.store.catalogue import CATALOGUE, Entry
from paraserve.models.store.folder import BUNDLED, SILERO, ModelFolder, read_folder
from paraserve.settings import Hub
from paraserve.text.languages import language_codes

log = logging.getLogger(__name__)

_GET_SILERO = "For Silero VAD, run: pip install --no-deps silero-vad==6.3"
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_NAMED = re.compile(r"(?P<name>\w[\w.-]*)(:(?P<languages>[a-zA-Z_,-]+))?=(?P<source>.+)")
_CHECKPOINT = re.compile(r"\.pt($|\.)")
_FUNASR_NAMES = {
    "ct-punc": "Its model takes whole words from jieba, and does not work; use punct-zh-en.",
    "ct-punc-c": "Here that model is punct-zh-en.",
    "fsmn-vad": "Here Silero VAD finds the speech, with no option; leave it out.",
}
_MIRRORS = {Hub.HUGGINGFACE: "HF_ENDPOINT", Hub.MODELSCOPE: "MODELSCOPE_ENDPOINT"}


def find_model(model: str, hub: Hub = Hub.HUGGINGFACE) -> ModelFolder:
    """Takes SOURCE, NAME=SOURCE or NAME:LANGUAGES=SOURCE. Downloads what is not on disk."""
    if not (named := _NAMED.fullmatch(model)) or Path(model).exists():
        return _find_source(model, hub)
    folder = _find_source(named["source"], hub)
    languages = language_codes((named["languages"] or "").split(",")) or folder.languages
    return replace(folder, name=named["name"], languages=languages)


def _find_source(model: str, hub: Hub) -> ModelFolder:
    if entry := CATALOGUE.get(model):
        return on_disk(entry, hub) or _download(entry, hub)
    path = Path(model).expanduser()
    if path.is_file() and _CHECKPOINT.search(path.name):
        return read_folder(path, path.absolute().parent.name)
    if path.is_file():
        raise SetupError(f"--model takes the folder, not a file in it: use {path.parent}")
    if path.is_dir():
        return read_folder(
            path, path.absolute().name if path.name not in {"", ".."} else path.resolve().name
        )
    if model in _FUNASR_NAMES:
        raise SetupError(f"{model} is a name in FunASR. {_FUNASR_NAMES[model]}")
    # A slip in a relative path should not be sent to a hub.
    if _HUB_ID.fullmatch(model) and not path.parent.is_dir():
        repository = hubs.Repository(hub, model)
        advice = f"Check the name, and that it is published on {hub}. {_other_ways(hub)}"
        return _cached(repository, model) or read_folder(hubs.download(repository, advice), model)
    raise SetupError(
        f"There is no folder {model}. Give a folder, a hub id, or one of: {', '.join(CATALOGUE)}."
    )


def find_silero(choice: str, hub: Hub) -> ModelFolder | None:
    """For `--vad`. None if it asks for no model, or for one that need not be there."""
    if choice in {"level", "off"}:
        return None
    if choice in {"auto", "silero"}:
        installed = _installed_silero()
        if not installed:
            missing = "silero-vad 6.2.1 or later is not installed"
            if choice == "silero":
                raise SetupError(f"{missing}. {_GET_SILERO}")
            log.warning(
                "Finding speech by its level, which music passes for: %s. %s", missing, _GET_SILERO
            )
            return None
        choice = str(installed)
    folder = find_model(choice, hub)
    if folder.layout is not SILERO:
        raise SetupError(f"{folder.path} holds no {SILERO.weights[0][0]}. {_GET_SILERO}")
    return replace(folder, name="silero")


def _installed_silero() -> Path | None:
    """The folder of its weights, unless the package is missing or too old to have that file."""
    # The package needs PyTorch, so it is only looked up and never imported.
    package = importlib.util.find_spec("silero_vad")
    if not package or not package.origin:
        return None
    folder = Path(package.origin).with_name("data")
    return folder if (folder / SILERO.weights[0][0]).exists() else None


def on_disk(entry: Entry, hub: Hub) -> ModelFolder | None:
    if not (entry.huggingface or entry.modelscope):
        return read_folder(BUNDLED / entry.name, entry.name, entry.languages, entry.about)
    repository = _repository(entry, hub)
    folder = _cached(repository, entry.name) if repository else None
    return folder and replace(folder, languages=entry.languages)


def _repository(entry: Entry, hub: Hub) -> hubs.Repository | None:
    if hub is Hub.MODELSCOPE:
        return hubs.Repository(hub, entry.modelscope) if entry.modelscope else None
    return hubs.Repository(hub, entry.huggingface, entry.revision) if entry.huggingface else None


def _cached(repository: hubs.Repository, name: str) -> ModelFolder | None:
    """None unless the download is whole: it may have been cut short, or made by another tool."""
    if path := hubs.cached_folder(repository):
        with suppress(SetupError):
            return read_folder(path, name)
    return None


def _download(entry: Entry, hub: Hub) -> ModelFolder:
    if not (repository := _repository(entry, hub)):
        raise SetupError(f"{entry.name} is not published on {hub}. {_instead_of(entry, hub)}")
    path = hubs.download(repository, f"{_instead_of(entry, hub)} {_other_ways(hub)}".strip())
    return read_folder(path, entry.name, entry.languages)


def _instead_of(entry: Entry, hub: Hub) -> str:
    """The same model on the other hub, or else its nearest relative wherever that is published."""
    (other_hub,) = set(Hub) - {hub}
    ways = [(entry, other_hub)]
    if relative := CATALOGUE.get(entry.instead):
        ways += [(relative, hub), (relative, other_hub)]
    commands = [
        f"`--model {each.name} --hub {where}`" for each, where in ways if _repository(each, where)
    ]
    return f"Try {' or '.join(commands)}." if commands else ""


def _other_ways(hub: Hub) -> str:
    return (
        f"You can set {_MIRRORS[hub]} to a mirror, or fetch the files elsewhere and give their"
        " folder to --model."
    )
