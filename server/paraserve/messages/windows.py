"""How a streaming model's audio is cut into overlapping windows."""

import numpy as np

from paraserve.messages.arrays import Floats
from paraserve.messages.frames import LowFrameRate
from paraserve.messages.jobs import Chunk

# Tokens come from the centre frames; the rest is context.
LEFT_FRAMES, CENTRE_FRAMES, RIGHT_FRAMES = 5, 10, 5
WINDOW_FRAMES = LEFT_FRAMES + CENTRE_FRAMES + RIGHT_FRAMES
FIRST_FRAME = CENTRE_FRAMES - WINDOW_FRAMES


class Windows:
    """Turns samples, in packets of any size, into one stream's chunks."""

    def __init__(self, stream: int, frame_rate: LowFrameRate) -> None:
        self._stream = stream
        self._frame_rate = frame_rate
        self._frame = FIRST_FRAME
        self._packets: list[Floats] = [np.empty(0, np.float32)]
        self.received = 0
        self.consumed = 0
        """How many samples the chunks so far have covered."""

    def push(self, samples: Floats) -> None:
        self._packets.append(samples)
        self.received += len(samples)

    @property
    def end(self) -> int:
        """The number of samples that completes the next window."""
        return self._frame_rate.end_sample(self._frame + WINDOW_FRAMES - 1)

    @property
    def ready(self) -> bool:
        return self.received >= self.end

    def take(self) -> Chunk:
        """The next chunk. It is a full one if `ready`."""
        start = self._frame_rate.first_sample(self._frame)
        self.consumed = min(self.end, self.received)
        last = (
            self._frame_rate.count_frames(self.received)
            <= self._frame + LEFT_FRAMES + CENTRE_FRAMES
        )
        samples = np.concatenate(self._packets) if len(self._packets) > 1 else self._packets[0]
        chunk = Chunk(self._stream, self._frame, samples[: self.consumed - start], last)
        self._frame += CENTRE_FRAMES
        self._packets = [samples[self._frame_rate.first_sample(self._frame) - start :]]
        return chunk

    def flush(self) -> list[Chunk]:
        """At the end of the audio, the chunks that bring each remaining frame into a centre."""
        frames = self._frame_rate.count_frames(self.received)
        chunks = []
        while frames and self._frame + LEFT_FRAMES < frames:
            chunks.append(self.take())
        return chunks
