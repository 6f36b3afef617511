"""Runs mock_cuda/cases.py on the real CUDA provider, over stand-ins for NVIDIA's libraries."""

import os
import re
import subprocess
import sys
from pathlib import Path

import onnxruntime
import pytest

MOCK = Path(__file__).parent / "mock_cuda"
PROVIDER = Path(onnxruntime.__file__).parent / "capi/libonnxruntime_providers_cuda.so"

pytestmark = [
    pytest.mark.programs,
    pytest.mark.skipif(
        not PROVIDER.exists() or not onnxruntime.cuda_version.startswith("13."),
        reason="needs onnxruntime-gpu for CUDA 13 on Linux",
    ),
]


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    """Each of NVIDIA's libraries that the provider links to, with every symbol that it takes."""
    folder = tmp_path_factory.mktemp("libraries")
    listing = subprocess.check_output(["readelf", "-W", "-d", "--dyn-syms", PROVIDER], text=True)
    symbols = set(re.findall(r"UND ((?:__)?cu[A-Za-z]\w+)", listing))
    # cuDNN is opened later, and its functions are looked up by name.
    symbols |= {name.decode() for name in re.findall(rb"(cudnn[A-Z]\w+)\0", PROVIDER.read_bytes())}
    defaults = (f"__attribute__((weak)) int {name}() {{ return 0; }}\n" for name in symbols)
    (folder / "defaults.c").write_text("".join(defaults))
    for name in [*re.findall(r"Shared library: \[(libcu\S+)\]", listing), "libcudnn.so.9"]:
        (folder / "versions").write_text(f"{name} {{ global: *; }};")
        linking = f"-Wl,-soname,{name},--version-script=versions"
        command = ["gcc", "-shared", "-fPIC", "defaults.c", MOCK / "runtime.c", linking, "-o", name]
        subprocess.run(command, cwd=folder, check=True)
    return folder


# A process sets its arena's cap once, so each case on memory has its own.
@pytest.mark.parametrize(
    "cases", ["kernels or copies", "is_flat", "cap_holds", "too_low", "beyond_the_cap"]
)
def test_on_a_mock_gpu(libraries, cases):
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", MOCK / "cases.py", "-k", cases]
    done = subprocess.run(
        command,
        env=os.environ | {"LD_LIBRARY_PATH": str(libraries)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
