"""Runs mock_cuda/cases.py on the real CUDA provider, over stand-ins for NVIDIA's libraries."""

import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import onnxruntime
import pytest

import paraserve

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
        imports = os.pathsep.join([str(SOURCE), str(RUNTIMES[runtime])])
        return os.environ | {"LD_LIBRARY_PATH": str(folder), "PYTHONPATH": imports}

    return environment


# A process sets its arena's cap once, so each case on memory has its own.
@pytest.mark.parametrize(
    "cases",
    [
        "kernels or test_copies",
        "streaming_batch or are_replayed",
        "is_flat",
        "cap_holds",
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
