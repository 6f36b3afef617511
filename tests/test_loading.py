"""Model folders as users have them, the cache, and the choice of device."""

import contextlib
import logging
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest import mock

import onnxruntime
import pytest

from paraserve.errors import SetupError
from paraserve.models.loading import load_model
from paraserve.models.rebuild import building
from paraserve.models.store.folder import BUNDLED, read_folder
from paraserve.models.store.lookup import find_model
from paraserve.models.store.vocabulary import read_vocabulary
from paraserve.runtime import device as devices
from paraserve.runtime.device import choose_device, cpu
from paraserve.runtime.graph import Graph
from paraserve.runtime.session import Session
from paraserve.settings import DeviceChoice, Precision
from support import CLIPS, EXPORTS


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(EXPORTS / "funasr-layout", tmp_path / "my model")


def start(folder, options):
    return load_model(find_model(str(folder)), cpu(), options)


def remove(*names):
    return lambda folder: [(folder / name).unlink() for name in names]


def write(name, content):
    return lambda folder: (folder / name).write_bytes(content)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "no folder"),
        (remove("model.onnx", "model_quant.onnx"), "holds no model.onnx"),
        (remove("tokens.json"), "needs tokens.txt or tokens.json"),
        (remove("am.mvn"), "am.mvn"),
        (write("am.mvn", b"<AddShift> [ 1 2 ]"), "expected 560 numbers"),
        (write("tokens.json", b'["a", "b"]'), "200 tokens but its token list has 2"),
        (write("tokens.json", b"[1, "), "Cannot read .*tokens.json"),
        (write("config.yaml", b"frontend_conf: {fs: 8000}"), "sets frontend_conf.fs to 8000"),
        (write("model.onnx", b"version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        (write("model.onnx", b""), "not a whole ONNX file"),
        (
            write("model.onnx", (EXPORTS / "2024/model.onnx").read_bytes()[:99_999]),
            "not a whole ONNX file",
        ),
        (
            write("model.onnx", (EXPORTS / "streaming/model.onnx").read_bytes()),
            "takes speech, speech_lengths and gives .* none of the models .* Paraformer",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_folder_that_cannot_work_says_why(folder, options, damage, message):
    damage(folder)
    with pytest.raises(SetupError, match=message):
        start(folder, options)


@pytest.mark.parametrize(
    "text",
    [
        "a 0\n  1\n北 2\n\u3000 3\n",
        "\ufeffa 0\r\n 1\r\n北 2\r\n\u3000 3\r\n\r\n",
        "北\t2 \n\n\u3000\t3\na\t0\n1",
    ],
)
def test_token_lists_as_people_save_them(tmp_path, text):
    (tmp_path / "tokens.txt").write_bytes(text.encode())
    assert read_vocabulary(tmp_path / "tokens.txt") == ["a", " ", "北", "\u3000"]


def test_tokens_lose_the_quotes_of_the_yaml_that_they_were_cut_from(tmp_path):
    (tmp_path / "tokens.txt").write_text("\"<unk>\" 0\n'on' 1\n' 2\n's 3\n" + "'" * 3 + "t' 4\n")
    assert read_vocabulary(tmp_path / "tokens.txt") == ["<unk>", "on", "'", "'s", "'t"]


def test_a_model_can_be_named_and_its_languages_stated(folder):
    named = find_model(f"mine:de-DE,fr={folder}")
    assert (named.name, named.languages, named.path) == ("mine", ("de", "fr"), folder)
    assert (find_model("toy=demo").name, find_model("toy=demo").languages) == ("toy", ("zh", "en"))
    with contextlib.chdir(folder.parent):
        assert find_model(folder.rename("lr=0.1").name).name == "lr=0.1"


@pytest.mark.parametrize(
    ("name", "instead"),
    [("ct-punc", "punct-zh-en"), ("ct-punc-c", "punct-zh-en"), ("fsmn-vad", "Silero")],
)
def test_one_of_funasrs_names_says_what_takes_its_place(name, instead):
    with pytest.raises(SetupError, match=f"{name} is a name in FunASR.*{instead}"):
        find_model(name)


def test_older_token_lists(tmp_path):
    (tmp_path / "model.onnx").touch()
    (tmp_path / "config.yaml").write_text(
        "token_list:\n- <blank>\n- no\n- null\n- 007\n- 北\n", "utf-8"
    )
    assert read_folder(tmp_path, "").vocabulary == ["<blank>", "no", "null", "007", "北"]
    (tmp_path / "tokens.txt").write_text("<blank>\n7\n北\n", "utf-8")
    assert read_folder(tmp_path, "").vocabulary == ["<blank>", "7", "北"]


@pytest.fixture
def fresh(options, tmp_path):
    with mock.patch.object(building, "Rebuild", wraps=building.Rebuild) as builds:
        yield replace(options, cache_dir=tmp_path / "cache"), builds


def test_the_cache_is_keyed_by_content_and_settings(folder, fresh):
    options, builds = fresh
    start(folder, options)
    start(folder.rename(folder.with_name("moved")), options)
    assert builds.call_count == 1
    start(folder.with_name("moved"), replace(options, precision=Precision.FP32))
    (folder.with_name("moved") / "model.onnx").unlink()
    start(folder.with_name("moved"), options)
    assert builds.call_count == 3


@pytest.mark.parametrize("name", ["encoder.onnx.packed", "decoder.onnx", "verdict.json"])
def test_a_damaged_entry_is_rebuilt(folder, fresh, name):
    options, builds = fresh
    start(folder, options)
    (path,) = options.cache_dir.glob(f"graphs/*/{name}")
    path.write_bytes(bytes(path.stat().st_size))
    assert start(folder, options).description.rebuilt
    assert builds.call_count == 2


def test_simultaneous_starts_build_once(folder, fresh):
    options, builds = fresh
    with ThreadPoolExecutor(3) as pool:
        assert all(
            each.description.rebuilt for each in pool.map(start, [folder] * 3, [options] * 3)
        )
    assert builds.call_count == 1


def test_a_cache_that_cannot_be_written_names_the_option(folder, options):
    with pytest.raises(SetupError, match="--cache-dir"):
        start(folder, replace(options, cache_dir=folder / "am.mvn"))


def test_a_full_disk_is_not_remembered_as_a_verdict(folder, fresh):
    options, _ = fresh
    real = onnxruntime.InferenceSession

    def open_session(graph, settings, *rest, **more):
        if settings.optimized_model_filepath:
            raise RuntimeError("No space left on device")
        return real(graph, settings, *rest, **more)

    with (
        mock.patch.object(onnxruntime, "InferenceSession", open_session),
        pytest.raises(SetupError, match="No space left"),
    ):
        start(folder, options)
    assert not [*options.cache_dir.glob("graphs/*/verdict.json")]


def test_an_upgrade_removes_the_graphs_that_it_replaces_and_those_long_unused(folder, fresh):
    options, _ = fresh
    start(folder, options)
    (entry,) = (each for each in options.cache_dir.glob("graphs/*") if each.is_dir())
    replaced = entry.rename(entry.with_name(f"{entry.name[:17]}{'0' * 16}"))
    recent, unused, foreign = (entry.with_name(name) for name in ("1" * 32, "2" * 32, "notes"))
    for path, days in ((replaced, 1), (recent, 1), (unused, 31), (foreign, 31)):
        path.mkdir(exist_ok=True)
        os.utime(path, (0, time.time() - days * 86_400))
    start(folder, options)
    assert {each for each in entry.parent.iterdir() if each.is_dir()} == {entry, recent, foreign}


def test_verification_can_use_the_users_own_speech(fresh, tmp_path, caplog):
    shutil.copy(CLIPS / "beijing.flac", tmp_path)
    shutil.copy(CLIPS / "transcripts.tsv", tmp_path)
    with caplog.at_level(logging.INFO):
        start("demo", replace(fresh[0], probe_audio=tmp_path))
    assert "0 of 12 probe tokens" in caplog.text
    assert "toy" in caplog.text


def test_the_toys_are_small():
    for name in ("demo", "demo-streaming"):
        assert 0 < sum(path.stat().st_size for path in (BUNDLED / name).iterdir()) <= 5e6


@pytest.fixture
def no_driver():
    with mock.patch.object(devices.ctypes, "CDLL", side_effect=OSError):
        yield


def test_cuda_without_a_gpu_fails_and_names_what_is_missing(no_driver):
    with pytest.raises(SetupError, match=r"--device cuda .*(NVIDIA driver|no CUDA provider)"):
        choose_device(DeviceChoice("cuda"), Precision.AUTO)
    with pytest.raises(SetupError, match="int8 has no CUDA kernels"):
        choose_device(DeviceChoice("cuda"), Precision.INT8)


def test_auto_says_what_it_chose_and_why(no_driver, caplog):
    with caplog.at_level(logging.INFO):
        assert choose_device(DeviceChoice(), Precision.AUTO).kind == "cpu"
    assert "Using the CPU, because" in caplog.text


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_cuda_session_never_settles_for_the_cpu():
    graph = Graph()
    # No CUDA kernel exists for this, so it fails with a GPU as it does without.
    graph.output("y", graph.op("Det", graph.input("x", "float32", 2, 2)))
    with pytest.raises(SetupError, match="CUDA"):
        Session(graph.serialise(), replace(cpu(), kind="cuda"))


def test_a_cached_start_imports_nothing_that_only_a_rebuild_needs():
    script = (
        "import sys; from paraserve.local import LocalClient;"
        "LocalClient('demo', cache_dir=sys.argv[1]).close(); print(*sys.modules)"
    )
    command = [sys.executable, "-c", script, os.environ["PARASERVE_CACHE_DIR"]]
    subprocess.run(command, check=True, capture_output=True)
    modules = subprocess.check_output(command, text=True).split()
    assert "onnxruntime" in modules
    assert not {"onnx", "ml_dtypes"}.intersection(modules)
