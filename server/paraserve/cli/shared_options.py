"""Options that several commands take. Each is also a PARASERVE_* variable."""

from pathlib import Path
from typing import Annotated, Any

import typer

from paraserve.settings import DeviceChoice, EngineOptions, Hub, Precision

ENGINE = EngineOptions()
JOBS = 32


def option(name: str, help_text: str, **settings: Any) -> Any:
    variable = f"PARASERVE_{name.upper().replace('-', '_')}"
    return typer.Option(f"--{name}", envvar=variable, help=help_text, **settings)


def split(values: list[str] | None) -> tuple[str, ...]:
    """Takes both `--language zh --language en` and `--language zh,en`."""
    return tuple(part for value in values or [] for part in value.split(","))


Models = Annotated[
    list[str] | None,
    option(
        "model",
        "A name from `paraserve models`, a folder, or a hub id. demo is a toy that needs no"
        " download. Repeat it for several. NAME=SOURCE renames one, and NAME:de,fr=SOURCE also"
        " states its languages.",
    ),
]
Server = Annotated[str | None, option("server", "Send the audio to HOST:PORT.")]
Languages = Annotated[
    list[str] | None, typer.Option("--language", help="What may be spoken, such as zh,en.")
]
Stream = Annotated[bool, typer.Option("--stream", help="Send each file as a live stream.")]
Jobs = Annotated[int, typer.Option(help="Files in progress at once.", min=1, max=512)]
HubChoice = Annotated[Hub, option("hub", "Where models are downloaded from.")]
Device = Annotated[str, option("device", "auto, cpu, cuda or cuda:N. cuda never falls back.")]
PrecisionChoice = Annotated[Precision, option("precision", "auto is int8 on a CPU, fp16 on CUDA.")]
Threads = Annotated[
    int | None, option("threads", "Batches run side by side.", min=1, show_default="one a core")
]
Vad = Annotated[
    str,
    option(
        "vad", "What finds speech: silero, level, off, or a folder. auto is silero if installed."
    ),
]
CacheDir = Annotated[Path, option("cache-dir", "Where rebuilt graphs are kept.")]


def _connection(name: str, help_text: str, **settings: Any) -> Any:
    return option(name, help_text, rich_help_panel="With --server", **settings)


_FILE = {"exists": True, "dir_okay": False}
ApiKey = Annotated[str, _connection("api-key", "Safer as a variable.", show_default=False)]
Tls = Annotated[bool, _connection("tls", "Use TLS; the three below imply it.")]
ServerCa = Annotated[
    Path | None, _connection("server-ca", "Signed the server's certificate.", **_FILE)
]
ClientCert = Annotated[Path | None, _connection("client-cert", "For mutual TLS.", **_FILE)]
ClientKey = Annotated[Path | None, _connection("client-key", "For mutual TLS.", **_FILE)]


def engine_options(
    device: str,
    precision: Precision,
    threads: int | None,
    hub: Hub,
    cache_dir: Path,
    vad: str = ENGINE.vad,
) -> EngineOptions:
    choice = DeviceChoice.parse(device)
    return EngineOptions(
        device=choice, precision=precision, threads=threads, hub=hub, cache_dir=cache_dir, vad=vad
    )
