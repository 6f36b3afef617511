"""Options that several commands take. Each is also a PARASERVE_* variable."""

from pathlib import Path
from typing import Annotated, Any

import typer

from paraserve.options import DeviceChoice, Precision


def option(name: str, help_text: str, **settings: Any) -> Any:
    variable = f"PARASERVE_{name.upper().replace('-', '_')}"
    return typer.Option(f"--{name}", envvar=variable, help=help_text, **settings)


Models = Annotated[
    list[str] | None,
    option(
        "model",
        "A model folder, or demo or demo-streaming (toys that know about 130 words of synthetic"
        " speech). Repeat it for several.",
    ),
]
Device = Annotated[DeviceChoice, option("device", "cuda fails rather than fall back to the CPU.")]
PrecisionChoice = Annotated[Precision, option("precision", "auto is int8 on a CPU, fp16 on CUDA.")]
Threads = Annotated[
    int | None, option("threads", "Batches run side by side.", min=1, show_default="one a core")
]
CacheDir = Annotated[Path, option("cache-dir", "Where rebuilt graphs are kept.")]
