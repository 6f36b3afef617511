"""Downloads models. Files stay in each hub's own cache, where other tools find them too."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from paraserve.errors import SetupError
from paraserve.models.store.folder import LAYOUTS, find_layout, impostor
from paraserve.settings import Hub

log = logging.getLogger(__name__)

_REFUSALS = {401, 403, 404, 451}


class DownloadError(SetupError):
    pass


class HubRefusalError(DownloadError):
    """The hub answered, and does not have the model or will not give it."""


@dataclass(frozen=True)
class Repository:
    hub: Hub
    name: str
    revision: str | None = None
    """A commit; None for the newest."""


class _Client(Protocol):
    def cached(self, name: str) -> Path | None: ...

    def list_files(self) -> list[str]: ...

    def download(self, name: str, *, again: bool) -> Path: ...

    def altered(self) -> set[str]:
        """The downloaded files whose checksums are not the hub's."""


class _HuggingFace:
    def __init__(self, repository: Repository) -> None:
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        import huggingface_hub

        self._hub = huggingface_hub
        self._name, self._revision = repository.name, repository.revision

    def cached(self, name: str) -> Path | None:
        found = self._hub.try_to_load_from_cache(self._name, name, revision=self._revision)
        return Path(found) if isinstance(found, str) else None

    def list_files(self) -> list[str]:
        info = self._hub.model_info(self._name, revision=self._revision, timeout=20)
        return [file.rfilename for file in info.siblings or []]

    def download(self, name: str, *, again: bool) -> Path:
        return Path(
            self._hub.hf_hub_download(
                self._name, name, revision=self._revision, force_download=again
            )
        )

    def altered(self) -> set[str]:
        try:
            report = self._hub.verify_repo_checksums(self._name, revision=self._revision)
        except self._hub.errors.HfHubHTTPError as error:
            if _status(error) not in _REFUSALS:
                raise
            return set()  # A mirror need not list checksums.
        return {mismatch["path"] for mismatch in report.mismatches}


class _ModelScope:
    def __init__(self, repository: Repository) -> None:
        try:
            import modelscope_hub
        except ImportError:
            raise SetupError(
                "--hub modelscope needs its client: pip install modelscope-hub"
            ) from None
        self._api: Any = modelscope_hub.HubApi()
        self._not_found = modelscope_hub.CacheNotFound
        self._name = repository.name
        self._checksums: dict[str, str | None] = {}

    def cached(self, name: str) -> Path | None:
        try:
            return Path(self._api.download_file(self._name, "model", name, local_files_only=True))
        except self._not_found:
            return None

    def list_files(self) -> list[str]:
        files = self._api.list_repo_files(self._name, "model")
        self._checksums = {file.path: file.sha256 for file in files}
        return list(self._checksums)

    def download(self, name: str, *, again: bool) -> Path:
        checksum = self._checksums[name]
        return Path(
            self._api.download_file(
                self._name, "model", name, force=again, expected_sha256=checksum
            )
        )

    def altered(self) -> set[str]:
        return set()  # `download` has checked each one.


def cached_folder(repository: Repository) -> Path | None:
    """Where a download is, if it got as far as its last file. This uses no network."""
    client = _client(repository)
    names = dict.fromkeys(
        name for layout in LAYOUTS for name in layout.vocabulary or layout.weights[0]
    )
    found = next(filter(None, map(client.cached, names)), None)
    return found.parent if found else None


def download(repository: Repository, advice: str) -> Path:
    """`advice` ends the message if the download fails."""
    client = _client(repository)
    log.info("Downloading %s from %s.", repository.name, repository.hub)
    try:
        names = client.list_files()
        if not (layout := find_layout(names)):
            raise DownloadError("it holds no model.onnx, model.pt or model.safetensors")
        # A folder cannot be read without its vocabulary, so that comes once the rest is sound.
        side_files = layout.choose_side_files(names)
        folder = _fetch(client, [*side_files[:-1], *layout.choose_weights(names)], checksums=True)
        if side_files:
            _fetch(client, side_files[-1:], checksums=False)
    except Exception as error:  # Each client and its transport raise classes of their own.
        cause = " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
        kind = HubRefusalError if _status(error) in _REFUSALS else DownloadError
        raise kind(
            f"Cannot download {repository.name} from {repository.hub}: {cause}.\n{advice}"
        ) from error
    return folder


def _client(repository: Repository) -> _Client:
    return (_ModelScope if repository.hub is Hub.MODELSCOPE else _HuggingFace)(repository)


def _fetch(client: _Client, names: list[str], *, checksums: bool) -> Path:
    """Returns their folder. A damaged file, which an earlier start may have left, comes again."""
    for again in (False, True):
        files = {name: client.download(name, again=again) for name in names}
        altered = client.altered() if checksums else set()
        faults = {
            name: impostor(file) or "a cut-off or altered file" * (name in altered)
            for name, file in files.items()
        }
        if not (names := [name for name, fault in faults.items() if fault]):
            return next(iter(files.values())).parent
    raise DownloadError(f"it sent {faults[names[0]]} in place of {names[0]}")


def _status(error: BaseException | None) -> int | None:
    """The HTTP status behind a failure."""
    if error is None:
        return None
    status = getattr(getattr(error, "response", error), "status_code", None)
    return status or _status(error.__cause__)
