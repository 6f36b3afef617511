"""How each model's work is batched and run on its device."""

from collections.abc import Callable
from functools import partial

from paraserve import memory
from paraserve.engine.replaying import Replayer
from paraserve.engine.workload import Item, Workload
from paraserve.jobs import Tokens
from paraserve.models.family import Model
from paraserve.models.loading import LoadedModel
from paraserve.options import EngineOptions
from paraserve.runtime import padding
from paraserve.runtime.session import Session
from paraserve.scheduling.queues import Lane

_CUDA_UTTERANCES, _CUDA_CHUNKS = 128, 512
# A core gains nothing from batching whole utterances, and little from more chunks than this.
_CPU_UTTERANCES, _CPU_CHUNKS = 1, 8
_MAX_ROWS = 12_288
_MOST_THREADS_FOR_ONE = 8


def make_lane(
    loaded: LoadedModel, workload: Workload, options: EngineOptions, workers: int
) -> Lane:
    info, device = loaded.card.info, loaded.device
    replayer, wide, rest = None, loaded.model, Lane.rest
    # Each graph keeps a copy of the weights in an arena of its own, which a cap cannot reach.
    if info.rebuilt and device.bucketed and options.cuda_graphs and not options.gpu_memory_mb:
        replayer = Replayer(loaded, workload)
    elif (
        info.rebuilt
        and not device.is_cuda
        and not (info.streaming or loaded.card.punctuates)
        and workers > 1
    ):
        # Both sets of sessions map the same weights, which would count twice in the process's size.
        rest = memory.Mappings(next(iter(loaded.sessions)).parent).release
        wide = spread(loaded, min(workers, _MOST_THREADS_FOR_ONE))

    def run(items: list[Item], alone: bool) -> list[Tokens]:
        """A batch that has the CPU to itself spreads over the cores, with the same result."""
        replayed = replayer.run(items) if replayer else None
        return replayed or workload.run(wide if alone else loaded.model, items)

    padded_rows: Callable[[int], int] = (
        int if info.streaming else partial(padding.bucket, device=device)
    )
    if not info.rebuilt:
        most = 1
    elif info.streaming:
        most = _CUDA_CHUNKS if device.is_cuda else _CPU_CHUNKS
    elif loaded.card.punctuates:
        most = _CUDA_UTTERANCES if device.is_cuda else _CPU_CHUNKS
    else:
        most = options.batch_size or (_CUDA_UTTERANCES if device.is_cuda else _CPU_UTTERANCES)
    return Lane(info.name, run, most, _MAX_ROWS, padded_rows, device.bucketed, rest)


def spread(loaded: LoadedModel, threads: int) -> Model:
    """The model on several threads."""
    return loaded.reopen(lambda graph, _: Session(graph, loaded.device, threads))
