"""Runs mock_cuda/cases.py on the real CUDA provider, over stand-ins for NVIDIA's libraries."""

import itertools
import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import onnxruntime
import pytest

import paraserve
from paraserve.client import Client
from support import CLIPS, COMMAND, TEXTS

MOCK = Path(__file__).parent / "mock_cuda"
SOURCE = Path(paraserve.__file__).parents[1]
RUNTIMES = {
    "installed": Path(onnxruntime.__file__).parents[1],
    "for CUDA 12": Path(__file__).parents[1] / "build/old-runtime",
}

pytestmark = pytest.mark.programs


def build_libraries(provider, folder):
    """Each of NVIDIA's libraries that the provider uses, with every symbol that it takes."""
    listing = subprocess.check_output(["readelf", "-W", "-d", "--dyn-syms", provider], text=True)
    symbols = set(re.findall(r"UND ((?:__)?cu[A-Za-z]\w+)", listing))
    # cuDNN may be opened later, and its functions looked up by name.
    symbols |= {name.decode() for name in re.findall(rb"(cudnn[A-Z]\w+)\0", provider.read_bytes())}
    defaults = (f"__attribute__((weak)) int {name}() {{ return 0; }}\n" for name in symbols)
    (folder / "defaults.c").write_text("".join(defaults))
    linked = re.findall(r"Shared library: \[(libcu\S+)\]", listing)
    for name in {*linked, "libcudnn.so.9", "libcuda.so.1"}:
        (folder / "versions").write_text(f"{name} {{ global: *; }};")
        linking = f"-Wl,-soname,{name},--version-script=versions"
        command = ["gcc", "-shared", "-fPIC", "defaults.c", MOCK / "runtime.c", linking, "-o", name]
        subprocess.run(command, cwd=folder, check=True)


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    @cache
    def environment(runtime):
        provider = RUNTIMES[runtime] / "onnxruntime/capi/libonnxruntime_providers_cuda.so"
        if not provider.exists():
            pytest.skip(f"needs {provider}")
        build_libraries(provider, folder := tmp_path_factory.mktemp("libraries"))
        # It would load NVIDIA's own libraries from the folder that it is imported from.
        (folder / "onnxruntime").symlink_to(RUNTIMES[runtime] / "onnxruntime")
        imports = os.pathsep.join([str(SOURCE), str(folder)])
        return os.environ | {"LD_LIBRARY_PATH": str(folder), "PYTHONPATH": imports}

    return environment


# A process sets its arena's cap once, so each case on memory has its own.
@pytest.mark.parametrize(
    "cases",
    [
        "kernels or test_copies",
        "streaming_batch or test_graphs",
        "is_flat",
        "cap_holds",
        "small_card",
        "too_low",
        "beyond_the_cap",
    ],
)
@pytest.mark.parametrize("runtime", RUNTIMES)
def test_on_a_mock_gpu(environment, runtime, cases):
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", MOCK / "cases.py", "-k", cases]
    done = subprocess.run(
        command, env=environment(runtime), capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("runtime", "library", "reason"),
    [
        ("installed", "libcurand.so.10", "libcurand.so.10 is missing"),
        ("installed", "libcudnn.so.9", "libcudnn.so.9 is missing"),
        ("for CUDA 12", "libcufft.so.11", "ONNX Runtime cannot load its CUDA provider"),
    ],
)
def test_auto_serves_from_the_cpu_if_a_library_does_not_load(
    environment, tmp_path, free_ports, runtime, library, reason
):
    (tmp_path / library).touch()  # An empty file hides any other copy.
    settings = environment(runtime).copy()
    settings["LD_LIBRARY_PATH"] = os.pathsep.join([str(tmp_path), settings["LD_LIBRARY_PATH"]])
    arguments = "--model=demo", "--device=auto", f"--port={free_ports[0]}", "--http-port=0"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "serve", *arguments], env=settings, text=True, **pipes) as run:
        try:
            log = "".join(itertools.takewhile(lambda line: "Ready" not in line, run.stderr))
            assert f"Using the CPU, because {reason}" in log
            with Client(f"127.0.0.1:{free_ports[0]}") as client:
                assert client.recognize(CLIPS / "beijing.flac").text == TEXTS["beijing"]
        finally:
            run.kill()
        assert run.stdout.read() == ""
