"""Records CUDA graphs for small batches, whose time otherwise goes to launching kernels."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from paraserve.engine.dummy import SCRATCH_SLOTS, Item, bucket_frames, dummy_batch
from paraserve.errors import InferenceError, SetupError
from paraserve.messages.description import ModelKind
from paraserve.messages.jobs import Tokens
from paraserve.messages.windows import WINDOW_FRAMES
from paraserve.models.family import Model
from paraserve.models.loading import LoadedModel
from paraserve.runtime.device import gpu_is_nearly_full
from paraserve.runtime.replay import ReplaySession
from paraserve.runtime.session import Session

Fillers = dict[tuple[int, int], list[Item]]
"""For each recorded number of items and frames, items to fill a smaller batch up with."""

# Beyond this, the kernels themselves take longer than their launches.
_MAX_FRAMES = SCRATCH_SLOTS * WINDOW_FRAMES
_MAX_UTTERANCES = 8
_TOLERANCE_NATS = 0.05


def record_graphs(
    loaded: LoadedModel, run_on: Callable[[Model, Sequence[Item]], list[Tokens]]
) -> tuple[Model, Fillers]:
    """The model that replays them. Only the thread that calls this may run it."""
    if not loaded.device.can_replay:
        raise SetupError("ONNX Runtime before 1.30 can give wrong results when it replays them.")
    description, sessions = loaded.description, list[ReplaySession]()

    def open_graph(graph: Path, plain: Session) -> ReplaySession:
        sessions.append(ReplaySession(graph, plain))
        return sessions[-1]

    replaying, fillers = loaded.reopen(open_graph), Fillers()
    most = SCRATCH_SLOTS if description.kind is ModelKind.STREAMING else _MAX_UTTERANCES
    sizes, lengths = [1 << power for power in range(most.bit_length())], bucket_frames(description)
    shapes = [(n, frames) for n in sizes for frames in lengths if n * frames <= _MAX_FRAMES]
    for shape in sorted(shapes, key=lambda shape: -shape[0] * shape[1]):
        fillers[shape] = dummy_batch(description, *shape)
        run_on(replaying, fillers[shape])
        if loaded.device.is_cuda and gpu_is_nearly_full():
            raise SetupError("they would fill the GPU's memory.")
    for session in sessions:
        session.recording = False
    # Other audio than was recorded, after all the other shapes, shows any stale input.
    for shape in shapes:
        batch = dummy_batch(description, *shape, variant=1)
        if not all(map(_agree, run_on(replaying, batch), run_on(loaded.model, batch))):
            raise InferenceError(f"a replay of shape {shape} differs from a plain run.")
    return replaying, fillers


def _agree(replayed: Tokens, plain: Tokens) -> bool:
    same_count = replayed.scores.shape == plain.scores.shape
    same_weight = abs(replayed.weight - plain.weight) < _TOLERANCE_NATS
    return (
        same_count
        and same_weight
        and np.allclose(replayed.scores, plain.scores, atol=_TOLERANCE_NATS)
    )
