"""What a model family declares about itself. `registry.py` lists the families."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from paraserve.messages.description import ModelDescription
from paraserve.messages.jobs import Chunk, Sentence, Sound, SpeechProbabilities, Tokens, Utterance
from paraserve.models.published import Published
from paraserve.runtime.device import Device
from paraserve.runtime.layers import Network
from paraserve.runtime.session import GraphRunner


@dataclass(frozen=True)
class Rebuilt:
    sessions: Mapping[str, GraphRunner]
    description: ModelDescription
    device: Device


class OfflineModel(Protocol):
    description: ModelDescription

    def run(self, batch: Sequence[Utterance]) -> list[Tokens]: ...


@runtime_checkable
class StreamingModel(Protocol):
    description: ModelDescription

    def new_pool(self, slots: int) -> Any:
        """Room for the state of that many streams."""

    def run(self, batch: Sequence[Chunk], pool: Any, slots: Sequence[int]) -> list[Tokens]:
        """Reads and advances each stream's slot. A first chunk ignores what its slot holds."""


class TextModel(Protocol):
    description: ModelDescription

    def run(self, batch: Sequence[Sentence]) -> list[Tokens]: ...


class SpeechDetector(Protocol):
    description: ModelDescription

    def run(self, batch: Sequence[Sound]) -> list[SpeechProbabilities]: ...


Model = OfflineModel | StreamingModel | TextModel | SpeechDetector


class Source(Protocol):
    """A model's weights, from which its graphs are built."""

    def original(self, *, dequantised: bool) -> Model | None:
        """Runs the published graphs on the CPU, one item at a time; None if there are none."""

    def description(self) -> ModelDescription:
        """Like `graphs` and `vocabulary_size`, raises MismatchError if it cannot be rebuilt."""

    def vocabulary_size(self) -> int: ...

    def graphs(self, new_network: Callable[[], Network]) -> Iterator[tuple[str, Network]]: ...


@dataclass(frozen=True)
class Family:
    name: str
    architectures: Collection[str]
    """The classes that its models are published as."""
    read: Callable[[Published], Source]
    open: Callable[[Rebuilt], Model]
