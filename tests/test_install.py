"""The package works away from the source tree."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2
from grpc_tools import protoc

from paraserve.v1 import riva_pb2, speech_pb2
from support import TEXTS

ROOT = Path(__file__).parents[1]


def run(*command, **settings):
    done = subprocess.run([*map(str, command)], capture_output=True, check=False, **settings)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


def from_a_wheel(source, scratch):
    run(sys.executable, "-m", "build", "--outdir", scratch / "dist", source)
    return next((scratch / "dist").glob("*.whl"))


def from_git(source, scratch):
    if not shutil.which("git"):
        pytest.skip("needs git")
    for step in (
        "init",
        "add .",
        "-c user.name=test -c user.email=test@example.com commit -m test",
    ):
        run("git", *step.split(), cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("requirement", [from_a_wheel, from_git])
def test_an_installed_copy_transcribes_with_the_demo(requirement, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "server", source / "server")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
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
