"""What a model family declares about itself. `registry.py` lists the families."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, runtime_checkable

from paraserve.features import Stacking
from paraserve.jobs import Chunk, Sentence, Tokens, Utterance
from paraserve.models.export import Export
from paraserve.models.folder import Layout, ModelFolder
from paraserve.models.side_files import read_json
from paraserve.runtime.device import Device
from paraserve.runtime.layers import Network
from paraserve.runtime.session import Runner


@dataclass(frozen=True)
class Traits:
    """What a model can do, and what running it takes besides its graphs."""

    stacking: Stacking
    """Its frame rate."""
    streaming: bool = False
    """Whether it takes chunks instead of utterances."""
    punctuates: bool = False
    """Whether it takes sentences instead of audio."""
    ctc_blank: int | None = None
    """None if it is no CTC model."""
    transducer: bool = False
    """Whether each token depends on those before, so that it needs hotwords while it decodes."""
    word_times: bool = True
    exact_times: bool = False
    """Whether the marks are the edges of tokens, and not just near them."""
    languages: Sequence[str] = ()
    """Those that the model can be told to expect."""
    written_numbers: bool = False
    always_punctuated: bool = False
    tail: float = 0
    timing_steps_a_row: int = 0
    state_shape: Sequence[int] = ()


@dataclass(frozen=True)
class Rebuilt:
    sessions: Mapping[str, Runner]
    traits: Traits
    device: Device
    vocabulary: Sequence[str]


class OfflineModel(Protocol):
    traits: Traits

    def run(self, batch: Sequence[Utterance]) -> list[Tokens]: ...


@runtime_checkable
class StreamingModel(Protocol):
    traits: Traits

    def new_pool(self, slots: int) -> Any:
        """Room for the state of that many streams."""

    def run(self, batch: Sequence[Chunk], pool: Any, slots: Sequence[int]) -> list[Tokens]:
        """Reads and advances each stream's slot. A first chunk ignores what its slot holds."""


class TextModel(Protocol):
    traits: Traits

    def run(self, batch: Sequence[Sentence]) -> list[Tokens]: ...


Model = OfflineModel | StreamingModel | TextModel


class Source(Protocol):
    """A model's weights, from which its graphs are built."""

    def original(self, *, dequantised: bool) -> Model | None:
        """Runs the published graphs on the CPU, one item at a time; None if there are none."""

    def traits(self) -> Traits:
        """Like `graphs` and `vocabulary_size`, raises MismatchError if it cannot be rebuilt."""

    def vocabulary_size(self) -> int: ...

    def graphs(self, new_network: Callable[[], Network]) -> Iterator[tuple[str, Network]]: ...


class Published:
    """A folder's files, each parsed at most once however many families look at it."""

    def __init__(self, folder: ModelFolder) -> None:
        self.folder = folder

    @cached_property
    def export(self) -> Export:
        """The first graph of an ONNX layout."""
        return Export(self.folder.weights[0])

    @cached_property
    def config(self) -> dict[str, Any]:
        """Of the transformers layout."""
        return read_json(self.folder.path / "config.json")

    @property
    def architecture(self) -> str:
        return str((self.config.get("architectures") or ["an unnamed architecture"])[0])


@dataclass(frozen=True)
class Family:
    name: str
    layout: Layout
    matches: Callable[[Published], bool]
    """Whether a folder in that layout holds a model of this family."""
    read: Callable[[Published], Source]
    open: Callable[[Rebuilt], Model]
