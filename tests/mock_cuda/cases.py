"""What the CUDA provider does on the host: placement, copies and memory. Nothing is computed."""

import ctypes
import itertools
import queue
import random
import sys
import threading
import tracemalloc
from contextlib import closing
from dataclasses import replace
from unittest import mock

import numpy as np
import onnxruntime
import pytest
from packaging.version import Version

from paraserve.engine.dummy import dummy_batch
from paraserve.engine.engine import Engine
from paraserve.errors import SetupError
from paraserve.messages.jobs import Chunk, Job, Priority, Tokens, Utterance
from paraserve.messages.windows import CENTRE_FRAMES, FIRST_FRAME
from paraserve.models.family import Rebuilt
from paraserve.models.rebuild import building
from paraserve.models.registry import read_source
from paraserve.models.store.lookup import find_model, find_silero
from paraserve.runtime.device import choose_device, cuda_runtime, expects_cuda, gpu_bytes_used
from paraserve.runtime.layers import Network
from paraserve.runtime.replay import ReplaySession
from paraserve.runtime.session import Session, open_session, upload
from paraserve.settings import DeviceChoice, Hub, Precision
from support import PARAKEETS, RATE, all_speech, model_path

FAMILIES = [
    "demo",
    "2024-timing",
    "demo-streaming",
    "sense-voice",
    "wav2vec2",
    "demo-punct",
    *PARAKEETS,
]
REPLAY_IS_SAFE = Version(onnxruntime.__version__) >= Version("1.30")


@pytest.fixture(autouse=True)
def cuda():
    return choose_device(DeviceChoice("cuda"), Precision.AUTO)


def open_graphs(name, precision, device):
    graphs = read_source(find_model(model_path(name)))[1].graphs
    return [
        Session(net.serialise(), device) for _, net in graphs(lambda: Network(precision, device))
    ]


@pytest.mark.parametrize("precision", [Precision.FP16, Precision.FP32])
@pytest.mark.parametrize("name", FAMILIES)
def test_kernels_exist_for_every_node_and_type_and_can_be_recorded(cuda, name, precision):
    """Opening a graph to record it also refuses any copy to or from the host."""
    graphs = read_source(find_model(model_path(name)))[1].graphs
    for _, net in graphs(lambda: Network(precision, cuda)):
        assert open_session(net.serialise(), cuda, capture=True)


def test_kernels_take_the_shapes_that_a_transducer_gives_them(cuda):
    folder = find_model(model_path("parakeet-tdt"))
    family, source = read_source(folder)
    graphs = source.graphs(lambda: Network(Precision.FP16, cuda))
    sessions = {name: Session(net.serialise(), cuda) for name, net in graphs}
    model = family.open(
        Rebuilt(sessions, replace(source.description(), vocabulary=folder.vocabulary), cuda)
    )
    batch = [Utterance(all_speech()[:length]) for length in (RATE, 2 * RATE)]
    real_run = sessions["step"].run

    def run(*arguments, **more):
        outputs, kept = real_run(*arguments, **more)
        return {name: np.zeros_like(value) for name, value in outputs.items()}, kept

    with mock.patch.object(sessions["step"], "run", side_effect=run) as steps:
        assert [len(each.ids) for each in model.run(batch)] == [130, 250]
    assert steps.call_count == 250
    assert steps.call_args.args[0]["state"].value.device_name() == "cuda"


def test_kernels_exist_for_silero(cuda):
    graphs = read_source(find_silero("silero", Hub.HUGGINGFACE))[1].graphs
    assert [
        Session(net.serialise(), cuda) for _, net in graphs(lambda: Network(Precision.FP32, cuda))
    ]


def test_kernels_that_are_missing_are_named(cuda):
    with pytest.raises(SetupError, match=r"no CUDA kernel for .*MatMulIntegerToFloat"):
        open_graphs("demo", Precision.INT8, cuda)


@pytest.mark.parametrize(
    ("fault", "advice"),
    [
        ("MOCK_NO_KERNEL_IMAGE", r"no code for a mock GPU.*1\.26.*nvidia-cudnn-cu12<9\.11"),
        ("MOCK_NO_CUDNN_CODE", r"cuDNN fails on a mock GPU.*nvidia-cudnn-cu12<9\.11"),
    ],
)
def test_kernels_for_another_generation_of_gpu_are_found_out_at_once(monkeypatch, fault, advice):
    assert expects_cuda(DeviceChoice(), Precision.AUTO)
    monkeypatch.setenv(fault, "1")
    with pytest.raises(SetupError, match=advice):
        choose_device(DeviceChoice("cuda"), Precision.AUTO)
    assert choose_device(DeviceChoice(), Precision.AUTO).kind == "cpu"
    assert not expects_cuda(DeviceChoice(), Precision.AUTO)


def test_copies_reach_the_graph_whole_at_every_size(cuda):
    graph = Network(Precision.FP32, cuda)
    graph.output("y", graph.op("Reshape", graph.input("x", np.float32, "a", "b"), [-1]))
    session = Session(graph.serialise(), cuda)
    for rows in (1, 3000, 2, 1000, 3000):
        x = np.random.default_rng(rows).random((rows, 1000), np.float32)
        np.testing.assert_array_equal(session.run({"x": x})[0]["y"], x.ravel())
    assert upload(x, cuda).value.device_name() == "cuda"


def test_copies_let_other_threads_run(cuda):
    array, copying, ran_meanwhile = np.ones(1 << 26, np.float32), [], []
    upload(array[:1], cuda)
    go, interval = threading.Event(), sys.getswitchinterval()
    other = threading.Thread(target=lambda: go.wait() and ran_meanwhile.extend(copying))
    other.start()
    sys.setswitchinterval(100)  # The GIL now changes hands only where it is given up.
    try:
        go.set()
        copying.append(True)
        # On a busy machine, the other thread may get no core during one copy.
        for _ in range(20):
            upload(array, cuda)
            if ran_meanwhile:
                break
        copying.clear()
    finally:
        sys.setswitchinterval(interval)
    other.join()
    assert ran_meanwhile


@pytest.fixture
def start(options):
    """Starts an engine whose checks are off, and whose encoders give speech's usual weights."""

    def unverified(self, precision):
        self._build(precision)
        return self._verdict("not verified", precision)

    def run(real_run, session, feeds, *rest, **named):
        outputs, kept = real_run(session, feeds, *rest, **named)
        outputs = {name: np.zeros_like(value) for name, value in outputs.items()}
        if "weights" in outputs:
            outputs["weights"] = feeds["frames_mask"] * np.float32(0.28)
        return outputs, kept

    on_gpu = replace(options, device=DeviceChoice("cuda"), cuda_graphs=False)
    with (
        mock.patch.object(building.Rebuild, "run", unverified),
        mock.patch("paraserve.engine.engine.SelfCheck.findings", return_value=[]),
        mock.patch.object(Session, "run", lambda *a, real=Session.run, **k: run(real, *a, **k)),
        mock.patch.object(
            ReplaySession, "run", lambda *a, real=ReplaySession.run, **k: run(real, *a, **k)
        ),
    ):
        yield lambda **more: closing(Engine(["demo", "demo-streaming"], replace(on_gpu, **more)))


def serve_mixed_load(engine):
    rng, ids, replies, speech = random.Random(0), itertools.count(), queue.Queue(), all_speech()
    for step, longest in enumerate((7, 30, 2, 14)):
        frame = FIRST_FRAME + step * CENTRE_FRAMES
        clips = (speech[: int(rng.uniform(0.5, longest) * RATE)] for _ in range(500))
        jobs = [Job(next(ids), "demo", Utterance(clip), Priority.FILE) for clip in clips]
        chunks = (Chunk(stream, frame, speech[:19_440], False) for stream in range(500))
        jobs += [Job(next(ids), "demo-streaming", chunk, Priority.FILE) for chunk in chunks]
        for job in rng.sample(jobs, len(jobs)):
            engine.submit(job, lambda outcome, _: replies.put(outcome))
        assert {type(replies.get(timeout=60)) for _ in jobs} == {Tokens}


def test_memory_is_flat_after_the_start(start):
    with start() as engine:
        before, registrations = gpu_bytes_used(), count("mock_registrations")
        serve_mixed_load(engine)
        assert count("mock_registrations") == registrations
        assert gpu_bytes_used() == before > 0


def count(name):
    return ctypes.c_long.in_dll(cuda_runtime(), name).value


def test_graphs_are_replayed_only_where_that_is_safe(start, caplog):
    with start(cuda_graphs=True) as engine:
        for name in ("demo", "demo-streaming"):
            runner = engine._runners[name]
            assert bool(runner.filler_for(dummy_batch(runner.description, 1, 20))) == REPLAY_IS_SAFE
    assert ("graphs are off, because ONNX Runtime before 1.30" in caplog.text) != REPLAY_IS_SAFE


@pytest.mark.parametrize("replayed", [True, False] if REPLAY_IS_SAFE else [False])
def test_a_streaming_batch_takes_no_new_buffer_and_four_copies(cuda, start, replayed):
    with start(cuda_graphs=replayed, warm_up=False) as engine:
        runner = engine._runners["demo-streaming"]
        batch = dummy_batch(runner.description, 64 if replayed else 512, 20)
        assert bool(runner.filler_for(batch)) == replayed
        runner.run(batch)
        copies, registrations = count("mock_copies"), count("mock_registrations")
        tracemalloc.start()
        runner.run(batch)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        # Outside a replay, the older runtime also copies a table for each Concat.
        assert count("mock_copies") - copies == 4 or (cuda.is_old and not replayed)
        assert count("mock_registrations") == registrations > 0
        assert peak < sum(chunk.samples.nbytes for chunk, _ in batch) / 5


def test_a_cap_holds_and_fails_no_request(start, caplog):
    with start(gpu_memory_mb=300, cuda_graphs=True) as engine:
        serve_mixed_load(engine)
        assert gpu_bytes_used() <= 300 << 20
    assert "one batch at a time" in caplog.text


def test_a_small_card_keeps_memory_free_and_fails_no_request(start, caplog):
    ctypes.c_size_t.in_dll(cuda_runtime(), "mock_card_bytes").value = card_bytes = 500 << 20
    with start(cuda_graphs=True) as engine:
        serve_mixed_load(engine)
        assert gpu_bytes_used() < 0.95 * card_bytes
    assert "one batch at a time" in caplog.text
    assert "CUDA graphs are off" in caplog.text


def test_graphs_that_would_fill_the_card_are_dropped(start, caplog):
    with (
        mock.patch("paraserve.runtime.device.gpu_bytes_free_and_total", return_value=(1, 1 << 30)),
        start(cuda_graphs=True, warm_up=False) as engine,
    ):
        runner = engine._runners["demo"]
        assert not runner.filler_for(dummy_batch(runner.description, 1, 20))
    assert ("they would fill the GPU's memory" in caplog.text) == REPLAY_IS_SAFE


def test_too_low_a_cap_stops_the_start(start):
    with pytest.raises(SetupError, match=r"longest item.*--gpu-memory-mb"):
        start(gpu_memory_mb=20, max_streams=1)


def test_streams_beyond_the_cap_stop_the_start(start):
    with pytest.raises(SetupError, match=r"no room for the streams.*--max-streams"):
        start(gpu_memory_mb=20, max_streams=4096)
