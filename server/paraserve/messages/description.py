"""All that the rest of the server knows about a model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from paraserve.messages.frames import LowFrameRate


class ModelKind(StrEnum):
    OFFLINE = "offline"
    """Transcribes whole utterances."""
    STREAMING = "streaming"
    """Transcribes a stream chunk by chunk, and keeps state between the chunks."""
    PUNCTUATION = "punctuation"
    """Punctuates sentences."""
    VAD = "vad"
    """Gives the probability of speech."""


@dataclass(frozen=True)
class ModelDescription:
    # The model's family declares these.
    frame_rate: LowFrameRate
    kind: ModelKind = ModelKind.OFFLINE
    ctc_blank: int | None = None
    """None if it is no CTC model."""
    transducer: bool = False
    """Whether each token depends on those before, so that it needs hotwords while it decodes."""
    word_times: bool = True
    exact_times: bool = False
    """Whether its token times are the edges of the sounds, and not just near them."""
    piece_seconds: int = 20
    """The most of a long recording that it is given at once; at most 30."""
    takes_several_turns: bool = True
    """Whether one piece may go on across a long pause, after which the speaker may be another."""
    live_context_seconds: int = 0
    """How much of a stream's earlier speech it is given again, ahead of a short sentence."""
    tail_seconds: float = 0
    """The silence that it needs after the last word, or it may add words or drop that one."""
    writes_text: bool = False
    """Whether it can write numbers and punctuation itself."""
    always_punctuated: bool = False
    languages: Sequence[str] = ()
    """The main one first. Loading fills them in if the family cannot tell."""
    drifts: bool = False
    """Whether it knows many languages and cannot be told one, so that word lists must hold it."""
    tail: float = 0
    """The CIF weight that Paraformer adds after the last frame."""
    timing_steps_a_frame: int = 0
    """The resolution of Paraformer's timing head; 0 without one."""
    state_shape: Sequence[int] = ()
    """Of what a streaming model keeps for each stream."""

    # Loading adds these.
    name: str = ""
    vocabulary: Sequence[str] = field(default=(), repr=False)
    device: str = ""
    precision: str = ""
    rebuilt: bool = True
    note: str = ""

    # The engine adds these.
    vad: str = ""
    """The speech detector in use: `silero`, `level` or `off`."""
    cost: float = 0
    """The share of the device that it takes to keep up with real time; 0 if not measured."""
    parallelism: int = 1
    """How many utterances it takes to keep the device busy."""

    @property
    def transcribes(self) -> bool:
        return self.kind in (ModelKind.OFFLINE, ModelKind.STREAMING)
