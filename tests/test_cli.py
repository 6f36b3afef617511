import contextlib
import json
import os
import pty
import shutil
import signal
import subprocess
import time
from importlib import import_module
from types import SimpleNamespace

import pytest

from paraserve.client import Client, Config, RawFormat
from paraserve.errors import SetupError
from support import CLIPS, COMMAND, TEXTS, clip, encoded, eventually, paraserve, pcm, with_pauses

FILES = [str(CLIPS / f"{name}.flac") for name in TEXTS]


@pytest.fixture(params=["here", "server"])
def where(request, server):
    return ["--model", "demo"] if request.param == "here" else ["--server", server.address]


@pytest.mark.parametrize("how", [[], ["--stream"]], ids=["files", "streams"])
def test_results_keep_their_order_around_bad_files(where, how, tmp_path):
    (tmp_path / "notes.txt").write_text("These are not sounds.")
    files = [FILES[0], tmp_path / "notes.txt", tmp_path / "[gone].wav", tmp_path, *FILES[1:]]
    status, lines, errors = paraserve("transcribe", *where, *how, *files, LC_ALL="C")
    first, *rest = TEXTS.values()
    assert (status, lines) == (1, [first, "", "", "", *rest])
    assert "notes.txt: The audio cannot be decoded" in errors
    assert "[gone].wav: No such file" in errors


@pytest.mark.parametrize("how", [[], ["--stream"]], ids=["files", "streams"])
def test_json_has_an_object_for_each_file(where, how, tmp_path):
    odd = shutil.copy(FILES[0], tmp_path / '北 "京"\n.flac')
    status, lines, _ = paraserve("transcribe", *where, *how, "--format=json", odd, "missing")
    good, bad = map(json.loads, lines)
    assert (status, good["file"], good["text"]) == (1, str(odd), TEXTS["beijing"])
    assert [word["text"] for word in good["segments"][0]["words"]] == list(TEXTS["beijing"])
    assert bad == {"file": "missing", "error": "No such file or directory"}


@pytest.mark.parametrize("how", [[], ["--stream"]], ids=["files", "streams"])
@pytest.mark.parametrize(
    ("audio", "flags"),
    [
        (encoded(clip("tuhao")), []),
        (encoded(clip("tuhao"), format="FLAC"), []),
        (pcm(clip("tuhao")), ["--encoding=pcm16"]),
    ],
    ids=["wav", "flac", "raw"],
)
def test_standard_input(server, how, audio, flags):
    result = paraserve("transcribe", "--server", server.address, *how, *flags, "-", stdin=audio)
    assert result[:2] == (0, [TEXTS["tuhao"]])


def test_recordings_that_would_share_a_transcript_do_not_stop_the_others(server, tmp_path):
    for name in ("talk.flac", "talk.mp3", "other.flac"):
        shutil.copy(FILES[0], tmp_path / name)
    out = tmp_path / "out"
    status, _, errors = paraserve(
        "transcribe", tmp_path, "--server", server.address, "--output-dir", out
    )
    assert (status, errors.count("would both be saved")) == (1, 2)
    assert [path.name for path in out.glob("[!.]*")] == ["other.txt"]


def test_links_in_a_folder_are_followed_once_and_broken_ones_reported(server, tmp_path):
    given, elsewhere = tmp_path / "given", tmp_path / "elsewhere"
    for folder in (given / "real", elsewhere):
        folder.mkdir(parents=True)
        shutil.copy(FILES[0], folder / "a.flac")
    shutil.copy(FILES[0], tmp_path / "private.flac")
    links = {"again": given / "real", "far": elsewhere, "loop": given, "gone.wav": tmp_path / "no"}
    for name, target in (links | {"up": tmp_path}).items():
        (given / name).symlink_to(target)
    status, lines, _ = paraserve("transcribe", given, "--server", server.address, "--format=json")
    results = [(os.path.relpath(r["file"], given), "text" in r) for r in map(json.loads, lines)]
    assert results == [("far/a.flac", True), ("gone.wav", False), ("real/a.flac", True)]
    assert status == 1


def on_a_terminal(*arguments, until=None, feed=b""):
    """What a terminal is sent. With `until`, stdin stays open and Ctrl-C follows that text."""
    reader, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(
        [*COMMAND, *arguments],
        stdin=subprocess.PIPE,
        stdout=terminal,
        stderr=terminal,
        env=environment,
    ) as process:
        os.close(terminal)
        process.stdin.write(feed)
        process.stdin.flush()
        shown = b""
        with contextlib.suppress(OSError):
            while data := os.read(reader, 4096):
                shown += data
                if until and until.encode() in shown:
                    until = process.send_signal(signal.SIGINT)
    os.close(reader)
    return shown.decode()


def test_a_terminal_gets_a_progress_bar(server):
    assert "Transcribing" in on_a_terminal("transcribe", "--server", server.address, *FILES)


def test_a_microphone_shows_interims_and_ctrl_c_prints_the_rest(server):
    arguments = "transcribe", "--server", server.address, "--stream", "--encoding=pcm16", "-"
    # The pause is too short to end the sentence, but lets an interim show that all was read.
    feed = pcm(with_pauses(["beijing"], seconds=2))
    shown = on_a_terminal(*arguments, "--end-silence-ms=4000", feed=feed, until=TEXTS["beijing"])
    assert shown.endswith(f"{TEXTS['beijing']}\r\n") or f"{TEXTS['beijing']}\r\n" in shown[-120:]


def test_realtime_takes_as_long_as_the_audio(server):
    started = time.monotonic()
    result = paraserve("transcribe", "--server", server.address, "--realtime", FILES[0])
    assert time.monotonic() - started >= len(clip("beijing")) / 16_000
    assert result[:2] == (0, [TEXTS["beijing"]])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["transcribe", "--model=nowhere", "x.wav"], "no folder nowhere"),
        (["transcribe", "--model=demo", "--end-silence-ms=300", "x.wav"], "need --stream"),
        (
            ["serve", "--model=demo", "--device=cuda", "--port=0", "--http-port=0"],
            "--device cuda cannot",
        ),
    ],
)
def test_a_wrong_command_says_what_to_do(arguments, message):
    status, lines, errors = paraserve(*arguments, CUDA_VISIBLE_DEVICES="")
    assert (status, lines) == (1, [])
    assert message in errors


def test_serve_reads_variables_and_finishes_open_streams_on_sigterm(free_ports):
    port, http_port = map(str, free_ports)
    settings = {
        "PARASERVE_MODEL": "demo demo-streaming",
        "PARASERVE_DRAIN_SECONDS": "600",
        "PARASERVE_PORT": port,
        "PARASERVE_HTTP_PORT": http_port,
    }
    with subprocess.Popen(
        [*COMMAND, "serve"], env=os.environ | settings, stderr=subprocess.PIPE
    ) as process:
        try:
            assert any(b"Ready" in line for line in process.stderr)

            def audio():
                yield pcm(with_pauses(["beijing"]))
                eventually(lambda: heard)
                process.terminate()
                assert any(b"Stopping" in line for line in process.stderr)
                yield pcm(clip("tuhao"))

            heard = []
            with Client(f"127.0.0.1:{port}") as client:
                for update in client.stream(audio(), Config(raw=RawFormat())):
                    if update.is_final:
                        heard.append(update.segment.text)
            assert heard == [TEXTS["beijing"], TEXTS["tuhao"]]
            assert process.wait(60) == 0
        finally:
            process.kill()


def test_load_reports_a_table_json_and_a_plot(server, tmp_path):
    common = "load", "--server", server.address, *FILES[:2], "--seconds"
    status, lines, _ = paraserve(*common, 0.5, "--plot", tmp_path / "plot.png")
    assert status == 0
    assert any("8 callers" in line and "request" in line for line in lines)
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")

    status, (line,), _ = paraserve(
        *common, 5, "--rate=4", "--streams=4", "--processes=2", "--format=json"
    )
    (run,) = json.loads(line)["runs"]
    assert (status, run["processes"], run["errors"], run["transcripts_changed"]) == (0, 2, {}, 0)
    assert run["latency"]["request"]["count"] == 20
    assert run["transcripts_compared"] >= 24
    assert min(run["latency"][kind]["count"] for kind in ("interim", "final")) >= 4


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_server_on_this_machine_is_not_reached_through_a_proxy(server, free_ports, host):
    address, proxy = server.address.replace("127.0.0.1", host), f"http://127.0.0.1:{free_ports[0]}"
    arguments = "transcribe", "--server", address, CLIPS / "beijing.flac"
    result = paraserve(*arguments, http_proxy=proxy, no_proxy="", no_grpc_proxy="")
    assert result[:2] == (0, [TEXTS["beijing"]])


def test_another_system_is_told_what_it_lacks(monkeypatch, caplog):
    serve_command = import_module("paraserve.cli.serve")
    monkeypatch.setattr(serve_command, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(serve_command, "Lifetime", lambda _: None)
    monkeypatch.setattr(serve_command.logs, "start_for_server", lambda _: None)
    with pytest.raises(SetupError, match="need Linux"):
        serve_command.serve(workers=2)
    assert "memory of unfinished messages" in caplog.text
