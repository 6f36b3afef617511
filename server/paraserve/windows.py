"""How a streaming model's audio is cut into overlapping windows."""

import numpy as np

from paraserve.arrays import Floats
from paraserve.features import Stacking
from paraserve.jobs import Chunk

# Tokens come from the centre rows; the rest is context.
LEFT_ROWS, CENTRE_ROWS, RIGHT_ROWS = 5, 10, 5
WINDOW_ROWS = LEFT_ROWS + CENTRE_ROWS + RIGHT_ROWS
FIRST_ROW = CENTRE_ROWS - WINDOW_ROWS


class Windows:
    """Turns samples, in packets of any size, into one stream's chunks."""

    def __init__(self, stream: int, stacking: Stacking) -> None:
        self._stream = stream
        self._stacking = stacking
        self._row = FIRST_ROW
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
        return self._stacking.end_sample(self._row + WINDOW_ROWS - 1)

    @property
    def ready(self) -> bool:
        return self.received >= self.end

    def take(self) -> Chunk:
        """The next chunk. It is a full one if `ready`."""
        start = self._stacking.first_sample(self._row)
        self.consumed = min(self.end, self.received)
        last = self._stacking.count_rows(self.received) <= self._row + LEFT_ROWS + CENTRE_ROWS
        samples = np.concatenate(self._packets) if len(self._packets) > 1 else self._packets[0]
        chunk = Chunk(self._stream, self._row, samples[: self.consumed - start], last)
        self._row += CENTRE_ROWS
        self._packets = [samples[self._stacking.first_sample(self._row) - start :]]
        return chunk

    def flush(self) -> list[Chunk]:
        """The chunks that remain at the end of the audio, until every row has been in a centre."""
        rows = self._stacking.count_rows(self.received)
        chunks = []
        while rows and self._row + LEFT_ROWS < rows:
            chunks.append(self.take())
        return chunks
