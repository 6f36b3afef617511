"""Picks out a model's files in the layouts of sherpa-onnx, FunASR and transformers."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

import paraserve
from paraserve.errors import SetupError
from paraserve.models.store.side_files import ConfigFile, find_cmvn
from paraserve.models.store.vocabulary import SENTENCE_PIECES, read_vocabulary, vocabulary_in_config

BUNDLED = Path(paraserve.__file__).with_name("bundled")

_NOT_MODELS = {
    b"version https://git-lfs": "a git-lfs pointer",
    b"<!doctype html": "a web page",
    b"<html": "a web page",
}

_Choices = tuple[str, ...]
"""Names that one file may have, the preferred one first."""


@dataclass(frozen=True)
class Layout:
    """The files that a model is published as."""

    weights: tuple[_Choices, ...]
    vocabulary: _Choices
    settings: tuple[_Choices, ...]
    needed: tuple[_Choices, ...] = ()
    """Those of the settings that it cannot do without."""

    def choose_weights(self, names: Collection[str]) -> list[str]:
        return _choose(self.weights, names)

    def choose_side_files(self, names: Collection[str]) -> list[str]:
        """The vocabulary comes last."""
        vocabulary = _choose((self.vocabulary,), names)
        return [*(n for n in _choose(self.settings, names) if n not in vocabulary), *vocabulary]


def _graph(*stems: str) -> _Choices:
    # Float files come first: quantising them afresh loses less.
    return tuple(stem + end for stem in stems for end in (".onnx", ".int8.onnx", "_quant.onnx"))


_TOKENS = "tokens.txt", "tokens.json", SENTENCE_PIECES
JIEBA_WORDS = "jieba_usr_dict"
"""Never read, but downloaded: it marks a kind of punctuation model that must be refused."""
_SIDE_FILES = (*_TOKENS, "config.yaml"), (("am.mvn",), ("config.yaml",), (JIEBA_WORDS,))
TWO_GRAPHS = Layout((_graph("model", "encoder"), _graph("decoder")), *_SIDE_FILES)
ONE_GRAPH = Layout((_graph("model"),), _SIDE_FILES[0], (*_SIDE_FILES[1], _graph("model_eb")))
CHECKPOINT = Layout((("model.pt",),), *_SIDE_FILES, needed=(("config.yaml",),))
_TRANSFORMERS_SETTINGS = ("config.json",), ("preprocessor_config.json", "processor_config.json")
TRANSFORMERS = Layout(
    (("model.safetensors",),),
    ("vocab.json", "tokenizer.json"),
    (*_TRANSFORMERS_SETTINGS, ("added_tokens.json",)),
    needed=_TRANSFORMERS_SETTINGS,
)
SILERO = Layout((("silero_vad_16k.safetensors",),), (), ())
LAYOUTS = TWO_GRAPHS, ONE_GRAPH, TRANSFORMERS, CHECKPOINT, SILERO


@dataclass(frozen=True)
class ModelFolder:
    name: str
    path: Path
    layout: Layout
    weights: tuple[Path, ...]
    side_files: tuple[Path, ...]
    config: ConfigFile = field(compare=False, repr=False)
    vocabulary: list[str] = field(repr=False)
    languages: tuple[str, ...] = ()
    """Empty if only the model itself can tell."""
    note: str = ""


def find_layout(names: Collection[str]) -> Layout | None:
    """None if the weights of no whole model are among `names`."""
    whole = (each for each in LAYOUTS if len(each.choose_weights(names)) == len(each.weights))
    return next(whole, None)


def impostor(file: Path) -> str:
    """What the file is, if it is one of the things that a failed download leaves."""
    with file.open("rb") as stream:
        start = stream.read(64).lstrip().lower()
    return next((kind for mark, kind in _NOT_MODELS.items() if start.startswith(mark)), "")


def read_folder(
    path: Path, name: str, languages: tuple[str, ...] = (), note: str = ""
) -> ModelFolder:
    """`path` may also be one of the checkpoints that training leaves in a folder."""
    path, chosen = (path.parent, [path]) if path.is_file() else (path, [])
    names = {file.name for file in path.iterdir() if file.exists()}
    layout = CHECKPOINT if chosen else find_layout(names)
    if not layout:
        raise SetupError(_explain_missing_weights(path, names))
    weights = tuple(chosen or (path / each for each in layout.choose_weights(names)))
    side_files = tuple(path / each for each in layout.choose_side_files(names))
    for file in weights + side_files:
        if kind := impostor(file):
            raise SetupError(f"{file} is {kind}. Run `git lfs pull` there, or download it again.")
    for choices in (*layout.needed, layout.vocabulary):
        if choices and names.isdisjoint(choices):
            raise SetupError(f"{path} is not whole: it needs {' or '.join(choices)}.")
    config = ConfigFile(path)
    if layout is CHECKPOINT:
        side_files = _with_those_elsewhere(config, side_files)
    if not layout.vocabulary:
        vocabulary = []
    elif side_files[-1] == config.path:
        vocabulary = vocabulary_in_config(config)
    else:
        vocabulary = read_vocabulary(side_files[-1])
    return ModelFolder(name, path, layout, weights, side_files, config, vocabulary, languages, note)


def _with_those_elsewhere(config: ConfigFile, side_files: tuple[Path, ...]) -> tuple[Path, ...]:
    """Adds the side files that the folder lacks and the config points to. Tokens stay last."""
    cmvn = find_cmvn(config)
    if cmvn.parent != config.path.parent:
        side_files = (cmvn, *side_files)
    if side_files[-1].name in _TOKENS:
        return side_files
    for key in ("tokenizer_conf.token_list", "tokenizer_conf.bpemodel"):
        tokens = config.named_file(key, _TOKENS)
        if tokens:
            return (*side_files, tokens)
    return side_files


def _choose(files: tuple[_Choices, ...], names: Collection[str]) -> list[str]:
    found = ([name for name in choices if name in names] for choices in files)
    return [present[0] for present in found if present]


def _explain_missing_weights(path: Path, names: set[str]) -> str:
    if any(name.startswith(("encoder.", "decoder.", "decoder_")) for name in names):
        return f"{path} holds half of a streaming model; it needs both encoder and decoder."
    return f"{path} holds no model.onnx, model.pt or model.safetensors."
