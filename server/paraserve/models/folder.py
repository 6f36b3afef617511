"""Finds a model's files in a folder of sherpa-onnx's layout or FunASR's."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from paraserve.errors import SetupError

BUNDLED = Path(__file__).parents[1] / "bundled"
DEMOS = ("demo", "demo-streaming")
DEMO_NOTE = "a toy that knows about 130 words of synthetic speech"

# Float files come first: quantising them afresh loses less.
_VARIANTS = (".onnx", ".int8.onnx", "_quant.onnx")
_SIDE_FILES = ("tokens.txt", "tokens.json", "config.yaml", "am.mvn")
_LFS_POINTER = b"version https://git-lfs"


@dataclass(frozen=True)
class ModelFolder:
    name: str
    path: Path
    graphs: tuple[Path, ...]
    """The one graph of an offline model, or a streaming model's encoder and decoder."""
    note: str = ""

    @property
    def streaming(self) -> bool:
        return len(self.graphs) == 2

    @property
    def files(self) -> list[Path]:
        side_files = (self.path / name for name in _SIDE_FILES)
        return [*self.graphs, *(path for path in side_files if path.exists())]


def find_model(model: str) -> ModelFolder:
    """`model` is the name of a bundled model, or a folder."""
    if model in DEMOS:
        return ModelFolder(model, BUNDLED / model, _find_graphs(BUNDLED / model), DEMO_NOTE)
    path = Path(model).expanduser()
    if path.is_file():
        raise SetupError(f"--model takes the folder, not a file in it: use {path.parent}")
    if not path.is_dir():
        raise SetupError(f"There is no folder {model}. Give a model folder, or one of: demo.")
    folder = ModelFolder(path.resolve().name, path, _find_graphs(path))
    for file in folder.files:
        with file.open("rb") as stream:
            if stream.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise SetupError(f"{file} is a git-lfs pointer; run `git lfs pull` in {path}.")
    return folder


def _find_graphs(path: Path) -> tuple[Path, ...]:
    def find(*stems: str) -> Path | None:
        candidates = (path / f"{stem}{variant}" for stem in stems for variant in _VARIANTS)
        return next((candidate for candidate in candidates if candidate.exists()), None)

    first, decoder = find("model", "encoder"), find("decoder")
    if first and decoder:
        return first, decoder
    if first and first.name.startswith("model"):
        return (first,)
    if first or decoder:
        raise SetupError(f"{path} holds half of a streaming model; it needs encoder and decoder.")
    if (path / "model.pt").exists():
        raise SetupError(
            f"{path} holds PyTorch weights (model.pt) but no ONNX export. Export them once, in an"
            " environment of their own:\n"
            "  pip install funasr onnx 'torch<2.9' 'torchaudio<2.9'\n"
            f"  funasr-export ++model={shlex.quote(str(path))} ++type=onnx ++quantize=false"
        )
    raise SetupError(f"{path} holds no model.onnx, model.int8.onnx or model_quant.onnx.")
