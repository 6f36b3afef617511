"""The messages between recognition and the engine. All are plain data, and never changed.

The most numerous are not frozen, which would make each take three times as long to create.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol, Self

import numpy as np

from paraserve.errors import ParaserveError
from paraserve.messages.arrays import SAMPLE_RATE, Doubles, Floats, Ints
from paraserve.messages.description import ModelDescription
from paraserve.messages.phrases import Phrases

CANDIDATES = 4
TIMES_PER_TOKEN = 3
LONGEST_SAMPLES = 30 * SAMPLE_RATE
"""The longest utterance. A recording up to this long reaches the model uncut."""


class Priority(IntEnum):
    LIVE = 0
    """Work that a live stream's finals depend on."""
    FILE = 1
    SPARE = 2
    """Optional work, such as an early final. It is refused unless it can start at once."""


@dataclass(frozen=True)
class Utterance:
    samples: Floats
    word_times: bool = False
    languages: Sequence[str] = ()
    """Those to keep to. A transducer then searches a beam, which takes longer."""
    written_numbers: bool = False
    every_frame: bool = False
    """Asks a CTC model for the candidates of every frame, blanks included, with no times."""
    phrases: Phrases | None = None
    """Hotwords, for a transducer."""


@dataclass
class Chunk:
    """One window of a stream. A stream sends its chunks in order, one at a time."""

    stream: int
    first_frame: int
    samples: Floats
    last: bool


@dataclass(frozen=True)
class Sentence:
    """Words for a punctuation model, which gives a token for each."""

    words: Sequence[str]


@dataclass
class Sound:
    """Audio for the speech detector: its context, then whole VAD frames."""

    samples: Floats
    gains: Floats
    """One for each frame."""
    state: Floats | None = None
    """From the result for the audio just before. The engine keeps none."""


Work = Utterance | Chunk | Sentence | Sound


@dataclass
class Job:
    id: int
    model: str
    work: Work
    priority: Priority
    urgent: bool = False
    """Goes ahead of its model's other jobs of that priority: a final waits for it."""
    caller: int = 0
    request: int = 0
    """Callers share the device equally, and a caller's requests share its part."""


@dataclass(frozen=True)
class Labels:
    language: str = ""
    emotion: str = ""
    event: str = ""


@dataclass
class Tokens:
    """A model's result for one item."""

    ids: Ints
    """[tokens, CANDIDATES], best first."""
    scores: Floats
    """The candidates' log-probabilities."""
    token_times: Doubles
    """The start, middle and end of each token in turn, in seconds; empty if the model cannot tell.

    A chunk reports the times that fall inside it, so some may precede their token.
    """
    weight: float = 0
    """The amount of CIF weight behind the tokens."""
    labels: Labels = Labels()
    frames: "Tokens | None" = None
    """The frames that a CTC model's tokens came from, if hotwords need them."""

    def split(self, count: int) -> tuple[Self, Self]:
        """The first `count` tokens, and the rest."""
        cls = type(self)
        times = count * TIMES_PER_TOKEN
        return (
            cls(self.ids[:count], self.scores[:count], self.token_times[:times]),
            cls(self.ids[count:], self.scores[count:], self.token_times[times:]),
        )

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(
            np.concatenate([np.empty((0, CANDIDATES), np.int64), *(part.ids for part in parts)]),
            np.concatenate([np.empty((0, CANDIDATES), np.float32), *(p.scores for p in parts)]),
            np.concatenate([np.empty(0), *(part.token_times for part in parts)]),
            sum(part.weight for part in parts),
        )


@dataclass(frozen=True)
class BatchReport:
    model: str
    waits_seconds: list[float]
    run_seconds: float
    frames: int
    padded_frames: int
    fill: float


@dataclass
class SpeechProbabilities:
    by_frame: Floats
    state: Floats


Outcome = Tokens | SpeechProbabilities | ParaserveError
Reply = Callable[[Outcome | None, float], None]
"""Takes None if the job was cancelled while it waited, and the seconds that its batch ran for."""


class EnginePort(Protocol):
    """All that recognition may ask of the engine."""

    @property
    def descriptions(self) -> Sequence[ModelDescription]: ...

    def submit(self, job: Job, reply: Reply) -> None:
        """`reply` is called once, from any thread."""

    def cancel(self, job_id: int) -> None: ...

    def end_stream(self, stream: int) -> None:
        """Frees the state that the stream's chunks built up."""
