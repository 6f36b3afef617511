"""From what a user typed to a folder on disk: a name in the catalogue, a folder, or a hub id."""

import re
from pathlib import Path

from paraserve.errors import SetupError
from paraserve.models import hubs
from paraserve.models.catalogue import CATALOGUE, Entry
from paraserve.models.folder import BUNDLED, ModelFolder, read_folder
from paraserve.options import Hub

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


def find_model(model: str, hub: Hub = Hub.HUGGINGFACE) -> ModelFolder:
    """Downloads the model if it is not on disk."""
    if entry := CATALOGUE.get(model):
        note = "" if entry.huggingface else entry.about
        return read_folder(
            locate(entry, hub) or _download(entry, hub), model, entry.languages, note
        )
    path = Path(model).expanduser()
    if path.is_file():
        raise SetupError(f"--model takes the folder, not a file in it: use {path.parent}")
    if path.is_dir():
        return read_folder(
            path, path.absolute().name if path.name not in {"", ".."} else path.resolve().name
        )
    # A slip in a relative path should not be sent to a hub.
    if _HUB_ID.fullmatch(model) and not path.parent.is_dir():
        return read_folder(hubs.on_disk(hub, model) or hubs.download(hub, model), model)
    raise SetupError(
        f"There is no folder {model}. Give a folder, a hub id, or one of: {', '.join(CATALOGUE)}."
    )


def locate(entry: Entry, hub: Hub) -> Path | None:
    if not entry.huggingface:
        return BUNDLED / entry.name
    repository = getattr(entry, hub)
    return hubs.on_disk(hub, repository) if repository else None


def _download(entry: Entry, hub: Hub) -> Path:
    if repository := getattr(entry, hub):
        return hubs.download(hub, repository)
    there = ", ".join(each.name for each in CATALOGUE.values() if getattr(each, hub))
    raise SetupError(
        f"{entry.name} is not published on {hub}. Use --hub huggingface with HF_ENDPOINT set to a"
        f" mirror, or choose one that is: {there}."
    )
