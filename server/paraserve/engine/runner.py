"""One model on its device: how large its batches may be, and how each is run."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from paraserve.engine.cuda_graphs import Fillers, record_graphs
from paraserve.engine.dummy import SCRATCH_SLOTS, Item
from paraserve.engine.slots import Slots
from paraserve.errors import ParaserveError, UnavailableError
from paraserve.messages.description import ModelKind
from paraserve.messages.jobs import Sentence, Sound
from paraserve.messages.windows import WINDOW_FRAMES
from paraserve.models.family import Model, StreamingModel
from paraserve.models.loading import LoadedModel
from paraserve.runtime import padding
from paraserve.runtime.device import gpu_is_lost
from paraserve.runtime.session import Session
from paraserve.settings import EngineOptions

log = logging.getLogger(__name__)

_CUDA_UTTERANCES, _CUDA_CHUNKS = 128, 512
# A core gains nothing from batching whole utterances, and little from more chunks than this.
_CPU_UTTERANCES, _CPU_CHUNKS = 1, 8
_MAX_FRAMES = 12_288
_MAX_THREADS_FOR_ONE = 8
# A frame for the speech detector or a word to punctuate costs about as much as this much speech.
_SMALL_MODEL_SECONDS = 0.002
# A stream may start its next sentence while its last chunk still runs.
_SPARE_SLOTS = 256


class ModelRunner:
    def __init__(
        self,
        loaded: LoadedModel,
        options: EngineOptions,
        threads: int,
        on_loss: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_loss` is called, from any thread, once the GPU can no longer be used."""
        self.description, self.device, self.model = loaded.description, loaded.device, loaded.model
        self.name, self.bucketed = self.description.name, self.device.bucketed
        # A stream's short blocks must not be padded to a recording's long ones, on any device.
        self.bucketed |= self.description.kind is ModelKind.VAD
        self.max_items, self.max_frames = self._most_items(options.batch_size), _MAX_FRAMES
        self.one_at_a_time = self.description.kind is ModelKind.STREAMING and self.device.is_cuda
        self._on_loss = on_loss

        slots = range(SCRATCH_SLOTS, SCRATCH_SLOTS + options.max_streams + _SPARE_SLOTS)
        self.slots = Slots(slots)
        self._pool = (
            self.model.new_pool(slots.stop) if isinstance(self.model, StreamingModel) else None
        )

        self._replaying = self._on_all_cores = self.model
        self._replay_thread, self._fillers = ThreadPoolExecutor(1, "replay"), Fillers()
        self._to_record: LoadedModel | None = None
        takes_utterances = (
            self.description.transcribes and self.description.kind is not ModelKind.STREAMING
        )
        if not self.description.rebuilt or self.description.kind is ModelKind.VAD:
            return
        # Each graph keeps a copy of the weights in an arena of its own, which a cap cannot reach.
        if self.bucketed and options.cuda_graphs and not options.gpu_memory_mb:
            self._to_record = loaded
        elif takes_utterances and threads > 1 and not self.device.is_cuda:
            # Both sets of sessions map the same pages of weights. RSS counts them twice, PSS once.
            self._on_all_cores = spread(loaded, min(threads, _MAX_THREADS_FOR_ONE))

    def record_graphs(self) -> None:
        """If the model and the options call for CUDA graphs. Nothing else may run meanwhile."""
        if self._to_record:
            self._replay_thread.submit(self._record, self._to_record).result()

    def run(self, batch: Sequence[Item], alone: bool = False) -> list[Any]:
        """A batch that is `alone` on a CPU spreads over the cores, with the same result."""
        try:
            if filler := self.filler_for(batch):
                filled = [*batch, *filler[len(batch) :]]
                replayed = self._replay_thread.submit(self.run_on, self._replaying, filled)
                return replayed.result()[: len(batch)]
            return self.run_on(self._on_all_cores if alone else self.model, batch)
        except Exception as error:
            if not (self.device.is_cuda and gpu_is_lost()):
                raise
            log.critical("The GPU cannot be used again by this process: %s", error)
            self._on_loss()
            raise UnavailableError("The GPU failed and the server is restarting; retry.") from error

    def run_on(self, model: Any, batch: Sequence[Any]) -> list[Any]:
        """`model` is this runner's own, on any set of sessions."""
        if self.description.kind is ModelKind.STREAMING:
            chunks, slots = zip(*batch, strict=True)
            return list(model.run(chunks, self._pool, slots))
        return list(model.run(batch))

    def filler_for(self, batch: Sequence[Item]) -> list[Item] | None:
        """None if no CUDA graph was recorded for a batch like this."""
        if not self._fillers:
            return None
        frames = self.padded_frames(max(map(self.frames, batch)))
        return self._fillers.get((1 << (len(batch) - 1).bit_length(), frames))

    def frames(self, item: Item) -> int:
        """An item's length. For a sentence that is its words."""
        if isinstance(item, tuple):
            return WINDOW_FRAMES
        if isinstance(item, Sound):
            return len(item.gains)
        if isinstance(item, Sentence):
            return len(item.words)
        return self.description.frame_rate.count_frames(len(item.samples))

    def work(self, frames: int) -> float:
        """Roughly what an item costs, in seconds of audio for a speech model."""
        if not self.description.transcribes:
            return frames * _SMALL_MODEL_SECONDS
        return frames * self.description.frame_rate.frame_seconds

    def padded_frames(self, longest: int) -> int:
        if self.description.kind is ModelKind.STREAMING:
            return longest
        return (
            padding.next_bucket(longest) if self.bucketed else padding.bucket(longest, self.device)
        )

    def _record(self, loaded: LoadedModel) -> None:
        try:
            self._replaying, self._fillers = record_graphs(loaded, self.run_on)
        except ParaserveError as error:
            # A log record that kept the error would keep its sessions, and so their memory.
            log.warning("%s: CUDA graphs are off, because %s", self.name, str(error))

    def _most_items(self, batch_size: int | None) -> int:
        on_gpu = self.device.is_cuda
        if not self.description.rebuilt:
            return 1
        if self.description.kind is ModelKind.VAD:
            return _CUDA_CHUNKS
        if self.description.kind is ModelKind.STREAMING:
            return _CUDA_CHUNKS if on_gpu else _CPU_CHUNKS
        if self.description.kind is ModelKind.PUNCTUATION:
            return _CUDA_UTTERANCES if on_gpu else _CPU_CHUNKS
        return batch_size or (_CUDA_UTTERANCES if on_gpu else _CPU_UTTERANCES)


def spread(loaded: LoadedModel, threads: int) -> Model:
    """The model, with each of its runs divided among that many threads."""
    return loaded.reopen(lambda graph, _: Session(graph, loaded.device, threads))
