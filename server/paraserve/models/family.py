"""What every model family provides."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from paraserve.features import Stacking
from paraserve.jobs import Chunk, Sentence, Tokens, Utterance
from paraserve.runtime.device import Device
from paraserve.runtime.layers import Network
from paraserve.runtime.session import Runner


@dataclass(frozen=True)
class Traits:
    """What running a model takes besides its graphs."""

    stacking: Stacking
    tail: float = 0
    timing_steps_a_row: int = 0
    state_shape: Sequence[int] = ()
    exact_times: bool = False
    """Whether the marks are the edges of tokens, and not just near them."""
    languages: Sequence[str] = ()
    """Those that the model can be told to expect."""
    written_numbers: bool = False
    ctc: bool = False
    punctuates: bool = False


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
    """A model's published files, parsed."""

    family: str

    def original(self, *, dequantised: bool) -> Model | None:
        """Runs the published graphs on the CPU, one item at a time; None if there are none."""

    def traits(self) -> Traits:
        """Like `graphs` and `vocabulary_size`, raises MismatchError if it cannot be rebuilt."""

    def vocabulary_size(self) -> int: ...

    def graphs(self, new_network: Callable[[], Network]) -> Iterator[tuple[str, Network]]: ...
