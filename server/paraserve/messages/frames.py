"""How samples become mel frames of 10 ms, and those become the frames that a model steps over."""

from dataclasses import dataclass

from paraserve.messages.arrays import SAMPLE_RATE

MEL_FRAME_SAMPLES = 400
HOP_SAMPLES = 160
VAD_FRAME_SAMPLES, VAD_CONTEXT_SAMPLES = 512, 64
"""Silero's step, and how much of the audio before each step it reads too."""


def count_mel_frames(num_samples: int) -> int:
    return max(0, 1 + (num_samples - MEL_FRAME_SAMPLES) // HOP_SAMPLES)


@dataclass(frozen=True)
class LowFrameRate:
    """Frame i stacks `window` mel frames, centred on mel frame `shift` * i."""

    window: int = 7
    shift: int = 6
    centred: bool = False
    """Whether each hop has a mel frame around it, instead of only those that fit in the audio."""

    @property
    def reach(self) -> int:
        """The mel frames on each side of the centre."""
        return (self.window - 1) // 2

    @property
    def frame_seconds(self) -> float:
        return self.shift * HOP_SAMPLES / SAMPLE_RATE

    def count_frames(self, num_samples: int) -> int:
        hops = num_samples // HOP_SAMPLES
        return -(-(hops if self.centred else count_mel_frames(num_samples)) // self.shift)

    def first_sample(self, frame: int) -> int:
        """The first sample that `frame` reads."""
        return max(0, frame * self.shift - self.reach) * HOP_SAMPLES

    def end_sample(self, frame: int) -> int:
        """One past the last sample that `frame` reads."""
        last_mel_frame = frame * self.shift - self.reach + self.window - 1
        return last_mel_frame * HOP_SAMPLES + MEL_FRAME_SAMPLES
