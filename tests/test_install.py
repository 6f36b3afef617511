"""The package works away from the source tree."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2
from grpc_tools import protoc

from paraserve import __version__
from paraserve.v1 import riva_pb2, speech_pb2
from support import CLIPS, TEXTS

ROOT = Path(__file__).parents[1]


def run(*command, **settings):
    done = subprocess.run([*map(str, command)], capture_output=True, check=False, **settings)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


def from_a_wheel(source, scratch, subdirectory=""):
    """It is built from the source distribution, which shows that that is whole too."""
    run(sys.executable, "-m", "build", "--outdir", scratch / "dist", source / subdirectory)
    return next((scratch / "dist").glob("*.whl"))


def from_git(source, scratch, subdirectory=""):
    if not shutil.which("git"):
        pytest.skip("needs git")
    for step in (
        "init",
        "add .",
        "-c user.name=test -c user.email=test@example.com commit -m test",
    ):
        run("git", *step.split(), cwd=source)
    return f"git+{source.as_uri()}" + f"#subdirectory={subdirectory}" * bool(subdirectory)


@pytest.fixture
def source(tmp_path):
    for name in ("server", "client", "proto"):
        shutil.copytree(ROOT / name, tmp_path / "source" / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", "NOTICE", ".gitignore"):
        shutil.copy(ROOT / name, tmp_path / "source")
    return tmp_path / "source"


@pytest.mark.parametrize("requirement", [from_a_wheel, from_git])
def test_the_client_alone_needs_only_grpc_and_protobuf(requirement, source, tmp_path, server):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    pip = sys.executable, "-m", "pip", "--python", python
    run(*pip, "install", requirement(source, tmp_path, "client"))
    shutil.rmtree(source)
    installed = {line.split("==")[0] for line in run(*pip, "list", "--format=freeze").split()}
    assert installed - {"typing_extensions"} == {"paraserve-client", "grpcio", "protobuf"}
    program = (
        "import sys; from paraserve.client import Client;"
        "print(Client(sys.argv[1]).recognize(sys.argv[2]).text)"
    )
    text = run(python, "-Ic", program, server.address, CLIPS / "beijing.flac", cwd=tmp_path)
    assert text == f"{TEXTS['beijing']}\n"
    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    assert (site / "paraserve/v1/speech.proto").exists()
    assert (site / f"paraserve_client-{__version__}.dist-info/licenses/LICENSE").exists()


@pytest.mark.parametrize("requirement", [from_a_wheel, from_git])
def test_an_installed_copy_transcribes_with_the_demo(requirement, source, tmp_path):
    site = tmp_path / "site"
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--target",
        site,
        requirement(source, tmp_path),
    )
    shutil.rmtree(source)
    elsewhere = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert str(site) in run(sys.executable, "-c", "import paraserve; print(paraserve)", **elsewhere)
    assert (site / "paraserve/bundled/page/index.html").exists()
    clip = site / "paraserve/bundled/clips/beijing.flac"
    text = run(site / "bin/paraserve", "transcribe", "--model", "demo", clip, **elsewhere)
    assert text == f"{TEXTS['beijing']}\n"


@pytest.mark.parametrize("module", [speech_pb2, riva_pb2])
def test_the_generated_code_matches_the_proto(tmp_path, module):
    output = tmp_path / "descriptors"
    protoc.main(["protoc", f"-I{ROOT / 'proto'}", f"-o{output}", module.DESCRIPTOR.name])
    (current,) = descriptor_pb2.FileDescriptorSet.FromString(output.read_bytes()).file
    messages = list(current.message_type)
    for message in messages:
        messages += message.nested_type
        for field in message.field:
            field.ClearField("json_name")
    assert current == descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
