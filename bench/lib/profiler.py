"""Where one core's time goes in a model, by ONNX Runtime's profiler."""

import json
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import onnxruntime

from lib import timing
from paraserve import process
from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.messages.jobs import Utterance
from paraserve.messages.windows import Windows
from paraserve.models.family import Model, StreamingModel
from paraserve.models.loading import load_model
from paraserve.models.store.lookup import find_model
from paraserve.runtime.device import cpu
from paraserve.runtime.session import Feeds, Outputs, Session
from paraserve.settings import EngineOptions

PRODUCTS = "MatMulIntegerToFloat"
CHUNKS_PER_BATCH = 8


class Profiled:
    """Runs a graph twice: in a profiler, and plainly for its result."""

    def __init__(self, graph: Path, plain: Session, folder: str) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.enable_profiling = True
        options.profile_file_prefix = f"{folder}/{graph.stem}"
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self._plain = plain

    def run(self, feeds: Feeds, *rest: object, **named: object) -> Outputs:
        given = {
            name: getattr(feeds[name], "value", feeds[name]) for name in self._plain.input_names
        }
        self._session.run(None, given)
        return self._plain.run(feeds, *rest, **named)

    def seconds_by_operator(self) -> Counter[str]:
        seconds: Counter[str] = Counter()
        for event in json.loads(Path(self._session.end_profiling()).read_text()):
            if event["cat"] == "Node":
                seconds[event["args"]["op_name"]] += event["dur"] / 1e6
        return seconds


def decode(model: Model, clips: Sequence[Floats]) -> None:
    if not isinstance(model, StreamingModel):
        for clip in clips:
            model.run([Utterance(clip)])
        return
    chunks = []
    pool = model.new_pool(CHUNKS_PER_BATCH)
    for clip in clips:
        windows = Windows(0, model.description.frame_rate)
        windows.push(clip)
        chunks += windows.flush()
    for start in range(0, len(chunks), CHUNKS_PER_BATCH):
        batch = chunks[start : start + CHUNKS_PER_BATCH]
        model.run(batch, pool, range(len(batch)))


def ceiling(folder: Path, clips: Sequence[Floats]) -> float:
    """Times real time on all cores, if only the products took any."""
    process.tune_allocator()
    loaded = load_model(find_model(str(folder)), cpu(), EngineOptions())
    decode(loaded.model, clips[:1])
    whole = timing.seconds(decode, loaded.model, clips)
    audio = sum(map(len, clips)) / SAMPLE_RATE
    with tempfile.TemporaryDirectory() as scratch:
        profiled: list[Profiled] = []

        def open_graph(graph: Path, plain: Session) -> Profiled:
            profiled.append(Profiled(graph, plain, scratch))
            return profiled[-1]

        decode(loaded.reopen(open_graph), clips)
        seconds = sum((each.seconds_by_operator() for each in profiled), Counter[str]())
    shares = ", ".join(f"{name} {each / whole:.0%}" for name, each in seconds.most_common(4))
    print(
        f"{loaded.description.name}: {audio / whole:.1f}x a core, or"
        f" {audio / seconds[PRODUCTS]:.1f}x for the products alone ({shares})",
        flush=True,
    )
    return process.usable_cores() * audio / seconds[PRODUCTS]
