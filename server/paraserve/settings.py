"""How the server runs. What a caller asks for in a request is in types.py."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Self

import platformdirs

from paraserve.errors import SetupError

MAX_STREAMS = 4096


@dataclass(frozen=True)
class DeviceChoice:
    kind: str = "auto"
    """`auto`, `cpu` or `cuda`."""
    gpu: int | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", text.strip().lower())):
            raise SetupError(f"--device takes auto, cpu, cuda or cuda:N, not {text!r}.")
        return cls(match[0].partition(":")[0], int(match[1]) if match[1] else None)


class Precision(StrEnum):
    AUTO = "auto"
    FP32 = "fp32"
    FP16 = "fp16"
    INT8 = "int8"


class Hub(StrEnum):
    HUGGINGFACE = "huggingface"
    MODELSCOPE = "modelscope"


def default_cache_dir() -> Path:
    return platformdirs.user_cache_path("paraserve")


@dataclass(frozen=True, kw_only=True)
class EngineOptions:
    device: DeviceChoice = DeviceChoice()
    precision: Precision = Precision.AUTO
    threads: int | None = None
    """Batches that run side by side; by default one a core, or three on a GPU."""
    batch_size: int | None = None
    """The most utterances in a batch; by default 1 on a CPU and 128 on a GPU."""
    max_streams: int = MAX_STREAMS
    gpu_memory_mb: int | None = None
    cuda_graphs: bool = False
    warm_up: bool = False
    """Checks, warms up and times each model. Like `cuda_graphs`, too slow for a single command."""
    cache_dir: Path = field(default_factory=default_cache_dir)
    probe_audio: Path | None = None
    """A folder of speech to verify models with, in place of the bundled clips."""
    hub: Hub = Hub.HUGGINGFACE
    vad: str = "auto"
    """`auto`, `silero`, `level`, `off`, or a folder or hub id that has Silero's weights."""
    punctuation_model: str = ""
    """Loaded as well, if a model needs punctuation and none of the others gives it."""


@dataclass(frozen=True, kw_only=True)
class Limits:
    requests: int = 1024
    streams: int | None = None
    """By default as many as the device can keep up with, up to MAX_STREAMS."""
    queued_seconds: int | None = None
    """By default as much audio as the device decodes in a minute."""
    audio_hours: float = 24
    upload_mb: int = 16_384
    spool_mb: int | None = None
    """All uploads on disk together; by default half of the space that is free at start."""
    memory_mb: int = 4096
    idle_seconds: float = 900


@dataclass(frozen=True, kw_only=True)
class Security:
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None
    api_keys: Sequence[str] = field(default=(), repr=False)
    origins: Sequence[str] = ()
    """Other sites whose pages may call the server."""


class LogFormat(StrEnum):
    AUTO = "auto"
    TEXT = "text"
    JSON = "json"


@dataclass(frozen=True, kw_only=True)
class ServerOptions:
    host: str = "127.0.0.1"
    port: int = 50051
    http_port: int = 8080
    drain_seconds: float = 20
    limits: Limits = Limits()
    security: Security = Security()
    log_format: LogFormat = LogFormat.AUTO
    catalogue_names: Sequence[str] = ()
    """A client that asks for one of these never gets another model in its place."""
