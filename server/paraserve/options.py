"""The choices that a user makes about how the server runs."""

import re
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Self

import platformdirs

from paraserve.errors import SetupError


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
    max_streams: int = 4096
    gpu_memory_mb: int | None = None
    cuda_graphs: bool = False
    warm_up: bool = False
    """Like `cuda_graphs`, this costs seconds at start, which only a server earns back."""
    cache_dir: Path = field(default_factory=default_cache_dir)
    probe_audio: Path | None = None
    """A folder of speech to verify models with, in place of the bundled clips."""
    hub: Hub = Hub.HUGGINGFACE


@dataclass(frozen=True)
class ServerOptions:
    host: str = "127.0.0.1"
    port: int = 50051
    http_port: int = 8080
    max_requests: int = 1024
