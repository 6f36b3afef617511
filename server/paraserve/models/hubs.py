"""Downloads models. Files stay in each hub's own cache, where other tools find them too."""

import hashlib
import logging
import os
import re
from pathlib import Path
from typing import Any, Protocol

from paraserve.errors import SetupError
from paraserve.models.folder import choose_graphs, choose_side_files, impostor
from paraserve.options import Hub

log = logging.getLogger(__name__)

_VOCABULARIES = ("tokens.txt", "tokens.json", "config.yaml", "vocab.json")
_WAYS_OUT = {
    Hub.HUGGINGFACE: "set HF_ENDPOINT to a mirror, try --hub modelscope",
    Hub.MODELSCOPE: "try --hub huggingface (HF_ENDPOINT names a mirror)",
}


class _Client(Protocol):
    def cached(self, repository: str, name: str) -> Path | None: ...

    def list_files(self, repository: str) -> list[str]: ...

    def download(self, repository: str, name: str) -> Path: ...


class _HuggingFace:
    def __init__(self) -> None:
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        import huggingface_hub

        self._hub = huggingface_hub

    def cached(self, repository: str, name: str) -> Path | None:
        found = self._hub.try_to_load_from_cache(repository, name)
        return Path(found) if isinstance(found, str) else None

    def list_files(self, repository: str) -> list[str]:
        return [
            file.rfilename for file in self._hub.model_info(repository, timeout=20).siblings or []
        ]

    def download(self, repository: str, name: str) -> Path:
        return Path(self._hub.hf_hub_download(repository, name))


class _ModelScope:
    def __init__(self) -> None:
        try:
            import modelscope_hub
        except ImportError:
            raise SetupError(
                "--hub modelscope needs its client: pip install modelscope-hub"
            ) from None
        self._api: Any = modelscope_hub.HubApi()
        self._not_found = modelscope_hub.CacheNotFound

    def cached(self, repository: str, name: str) -> Path | None:
        try:
            return Path(self._api.download_file(repository, "model", name, local_files_only=True))
        except self._not_found:
            return None

    def list_files(self, repository: str) -> list[str]:
        return [file.path for file in self._api.list_repo_files(repository, "model")]

    def download(self, repository: str, name: str) -> Path:
        return Path(self._api.download_file(repository, "model", name))


def on_disk(hub: Hub, repository: str) -> Path | None:
    """The folder of a finished download. This uses no network."""
    client = _client(hub)
    found = next(filter(None, (client.cached(repository, name) for name in _VOCABULARIES)), None)
    if found and choose_graphs({file.name for file in found.parent.iterdir() if file.exists()}):
        return found.parent
    return None


def download(hub: Hub, repository: str) -> Path:
    client = _client(hub)
    log.info("Downloading %s from %s.", repository, hub)
    try:
        names = client.list_files(repository)
        if not (graphs := choose_graphs(names)):
            raise SetupError("it holds no ONNX export and no wav2vec2 safetensors")
        # The first graph comes last, so that a download that was cut short never looks whole.
        for name in (*choose_side_files(names), *reversed(graphs)):
            file = client.download(repository, name)
            _reject_if_damaged(file)
    except Exception as error:  # Each client and its transport raise classes of their own.
        cause = " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
        raise SetupError(
            f"Cannot download {repository} from {hub}: {cause}. Check the name and the connection,"
            f" {_WAYS_OUT[hub]}, or fetch the files elsewhere and give their folder to --model."
        ) from error
    return file.parent


def _client(hub: Hub) -> _Client:
    return _ModelScope() if hub is Hub.MODELSCOPE else _HuggingFace()


def _reject_if_damaged(file: Path) -> None:
    """Removes it too, or the next start would trust it."""
    stored, problem = file.resolve(), impostor(file)
    # Hugging Face's cache names large files by their hash.
    if not problem and re.fullmatch("[0-9a-f]{64}", stored.name):
        with stored.open("rb") as stream:
            if hashlib.file_digest(stream, "sha256").hexdigest() != stored.name:
                problem = "a cut-off or altered file"
    if problem:
        stored.unlink()
        file.unlink(missing_ok=True)
        raise SetupError(f"it sent {problem} in place of {file.name}")
