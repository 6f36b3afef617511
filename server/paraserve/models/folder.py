"""Picks out a model's files in the layouts of sherpa-onnx, FunASR and transformers."""

import shlex
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from paraserve.errors import SetupError

BUNDLED = Path(__file__).parents[1] / "bundled"

# Float files come first: quantising them afresh loses less.
_VARIANTS = (".onnx", ".int8.onnx", "_quant.onnx")
_SHERPA_FILES = ("tokens.txt",)
_FUNASR_FILES = ("tokens.json", "config.yaml", "am.mvn")
_TRANSFORMERS_FILES = ("vocab.json", "config.json", "preprocessor_config.json")
_NOT_MODELS = {
    b"version https://git-lfs": "a git-lfs pointer",
    b"<!doctype html": "a web page",
    b"<html": "a web page",
}


@dataclass(frozen=True)
class ModelFolder:
    name: str
    path: Path
    graphs: tuple[Path, ...]
    """The weights of an offline model, or a streaming model's encoder and decoder."""
    files: tuple[Path, ...]
    languages: tuple[str, ...] = ()
    """Empty if only the model itself can tell."""
    note: str = ""

    @property
    def streaming(self) -> bool:
        return len(self.graphs) == 2


def choose_graphs(names: Collection[str]) -> list[str]:
    """The weight files to use among `names`; none if there is no whole model."""

    def find(*stems: str) -> str:
        candidates = (f"{stem}{variant}" for stem in stems for variant in _VARIANTS)
        return next((candidate for candidate in candidates if candidate in names), "")

    first, decoder = find("model", "encoder"), find("decoder")
    if decoder:
        return [first, decoder] if first else []
    if first.startswith("model"):
        return [first]
    return ["model.safetensors"] if {"model.safetensors", "config.json"} <= set(names) else []


def choose_side_files(names: Collection[str]) -> list[str]:
    from_transformers = choose_graphs(names) == ["model.safetensors"]
    wanted = _TRANSFORMERS_FILES if from_transformers else _SHERPA_FILES + _FUNASR_FILES
    return [name for name in wanted if name in names]


def impostor(file: Path) -> str:
    """What the file is, if it is one of the things that a failed download leaves."""
    with file.open("rb") as stream:
        start = stream.read(64).lstrip().lower()
    return next((kind for mark, kind in _NOT_MODELS.items() if start.startswith(mark)), "")


def read_folder(
    path: Path, name: str, languages: tuple[str, ...] = (), note: str = ""
) -> ModelFolder:
    names = {file.name for file in path.iterdir()}
    graphs = tuple(path / each for each in choose_graphs(names))
    if not graphs:
        raise SetupError(_explain_missing_graphs(path, names))
    files = (*graphs, *(path / each for each in choose_side_files(names)))
    for file in files:
        if kind := impostor(file):
            raise SetupError(f"{file} is {kind}. Run `git lfs pull` there, or download it again.")
    return ModelFolder(name, path, graphs, files, languages, note)


def _explain_missing_graphs(path: Path, names: set[str]) -> str:
    if any(name.startswith(("encoder.", "decoder.", "decoder_")) for name in names):
        return f"{path} holds half of a streaming model; it needs both encoder and decoder."
    if "model.pt" in names:
        return (
            f"{path} holds PyTorch weights (model.pt) but no ONNX export. Export them once, in an"
            " environment of their own:\n"
            "  pip install funasr onnx 'torch<2.9' 'torchaudio<2.9'\n"
            f"  funasr-export ++model={shlex.quote(str(path))} ++type=onnx ++quantize=false"
        )
    return f"{path} holds no model.onnx, model.int8.onnx, model_quant.onnx or model.safetensors."
