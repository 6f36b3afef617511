import itertools
import os
from dataclasses import replace
from functools import cache
from unittest import mock

import hypothesis
import numpy as np
import pytest

from paraserve.models.loading import load_model
from paraserve.models.rebuild import verify
from paraserve.models.store.lookup import find_model
from paraserve.runtime.device import RUNTIME_IS_OLD, Device, choose_device, cpu
from paraserve.runtime.graph import Graph
from paraserve.settings import DeviceChoice, EngineOptions, Precision
from support import model_path, serve, unused_ports

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.register_profile("fuzz", max_examples=4000, deadline=None, database=None)
hypothesis.settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))

# "cuda-graphs" are the graphs and buckets of CUDA, run on the CPU.
DEVICES = {
    "cpu": cpu,
    "cuda-graphs": lambda: Device("cpu", "as CUDA", bucketed=True, is_old=RUNTIME_IS_OLD),
    "old-cuda-graphs": lambda: Device("cpu", "as CUDA", bucketed=True, is_old=True),
    "old-cuda": lambda: replace(DEVICES["cuda"](), is_old=True),
    "cuda": lambda: choose_device(DeviceChoice("cuda"), Precision.AUTO),
}


OPTIONAL = {
    "cuda": "needs a GPU",
    "published": "downloads real weights",
    "programs": "needs the programs in .ci/packages",
}


# Few tests that take long. They start first, or one worker would end up running them alone.
SLOW_FILES = {"test_published", "test_mock_cuda", "test_install", "test_deploy", "test_cluster"}


def pytest_addoption(parser):
    for name, reason in OPTIONAL.items():
        parser.addoption(f"--{name}", action="store_true", help=f"run what {reason}")


def pytest_collection_modifyitems(config, items):
    items.sort(key=lambda item: item.path.stem not in SLOW_FILES)
    for item, (name, reason) in itertools.product(items, OPTIONAL.items()):
        if item.get_closest_marker(name) and not config.getoption(name):
            item.add_marker(pytest.mark.skip(reason=f"{reason}; add --{name}"))


@pytest.fixture(scope="session", autouse=True)
def options(tmp_path_factory):
    """`serve`'s options, with a cache of this run's own, which commands started by tests share."""
    for name in [name for name in os.environ if name.startswith("PARASERVE_")]:
        del os.environ[name]
    cache_dir = tmp_path_factory.mktemp("cache")
    os.environ |= {"PARASERVE_CACHE_DIR": str(cache_dir), "PARASERVE_DEVICE": "cpu"}
    return EngineOptions(
        device=DeviceChoice("cpu"),
        cache_dir=cache_dir,
        max_streams=256,
        warm_up=True,
        cuda_graphs=True,
    )


@pytest.fixture(scope="session")
def load(options):
    @cache
    def load(name, precision="fp32", device="cpu"):
        folder = find_model(model_path(name) if isinstance(name, str) else str(name))
        # With random weights, one flipped tie changes all of a transducer's later tokens.
        limit = 1 if name == "parakeet-tdt" else verify.DISAGREEMENT_LIMIT
        with mock.patch.object(verify, "DISAGREEMENT_LIMIT", limit):
            return load_model(
                folder, DEVICES[device](), replace(options, precision=Precision(precision))
            )

    return load


@pytest.fixture(scope="session")
def server(options):
    """The toy models on one worker, with batching forced."""
    with serve(
        ["demo", "demo-streaming", "demo-punct"], replace(options, threads=1, batch_size=16)
    ) as running:
        yield running


@pytest.fixture(scope="session")
def client(server):
    return server.client


@pytest.fixture
def free_ports():
    return unused_ports(2)


@pytest.fixture(params=["cuda-graphs", pytest.param("cuda", marks=pytest.mark.cuda)])
def half_device(request):
    """The CPU computes fp16 graphs in fp32, so there each fp16 product and sum is made to round."""
    if request.param == "cuda":
        yield "cuda"
        return
    plain = Graph.ops

    def rounded(graph, value):
        # Reversing one row changes nothing, but takes real fp16 data that no optimiser can skip.
        (batch,) = plain(graph, "Shape", [value], [np.int64], end=1)
        (ones,) = plain(graph, "Expand", [np.int64(1), batch], [np.int64])
        return graph.op("ReverseSequence", value, ones, batch_axis=0, time_axis=1)

    def rounding(graph, kind, *arguments, **attributes):
        results = plain(graph, kind, *arguments, **attributes)
        if not kind.endswith(("Mul", "Gemm", "Add", "Normalization")):
            return results
        return [rounded(graph, each) if each.dtype == np.float16 else each for each in results]

    with mock.patch.object(Graph, "ops", rounding):
        yield "cuda-graphs"


@pytest.fixture(scope="session")
def by_level(options):
    """For words spliced into an even rattle, which Silero stops taking for speech."""
    with serve(["demo", "demo-streaming"], replace(options, vad="level")) as running:
        yield running
