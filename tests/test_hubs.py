"""Downloads, through each hub's real client, from a mock on this machine."""

import hashlib
import json
import threading
import urllib.parse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from paraserve.models.catalogue import CATALOGUE
from paraserve.models.folder import BUNDLED
from support import CLIPS, TEXTS, paraserve

COMMIT = "a" * 40
MODEL = (BUNDLED / "demo/model.onnx").read_bytes()
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"
FILE = CLIPS / "beijing.flac"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, files = urllib.parse.urlparse(self.path), self.server.files
        self.server.seen.append(self.path)
        name = dict(urllib.parse.parse_qsl(url.query)).get("FilePath") or url.path.split("/")[-1]
        if not any(repository in url.path for repository in self.server.repositories):
            self.answer(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        elif url.path.startswith("/api/models/"):
            listing = {
                "id": "any",
                "sha": COMMIT,
                "siblings": [{"rfilename": each} for each in files],
            }
            self.answer(200, json.dumps(listing).encode())
        elif url.path.endswith("/repo/files"):
            listing = [
                {"Path": each, "Size": len(data), "Type": "blob"} for each, data in files.items()
            ]
            self.answer(200, json.dumps({"Code": 200, "Data": {"Files": listing}}).encode())
        elif name in files:
            tag = hashlib.sha256(files[name]).hexdigest()
            sent = self.server.replaced.get(name, files[name])
            self.answer(200, sent, {"ETag": f'"{tag}"', "X-Repo-Commit": COMMIT})
        else:
            self.answer(404, b"{}")

    do_HEAD = do_GET

    def answer(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.seen, server.replaced = [], {}
    server.repositories = [
        "org/toy",
        CATALOGUE["paraformer-zh"].huggingface,
        CATALOGUE["paraformer-zh-8404"].modelscope,
    ]
    tokens = (BUNDLED / "demo/tokens.txt").read_bytes()
    server.files = {
        "model.onnx": MODEL,
        "model.int8.onnx": b"",
        "tokens.txt": tokens,
        "test.wav": b"",
    }
    for name in ("HF_ENDPOINT", "MODELSCOPE_ENDPOINT"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{server.server_port}")
    for name in ("HF_HOME", "HF_HUB_CACHE", "MODELSCOPE_CACHE", "MODELSCOPE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    # Otherwise ModelScope's client tries to find out which cloud region it runs in.
    monkeypatch.setenv("MODELSCOPE_DOWNLOAD_INTRA_CLOUD", "false")
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with server:
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    "choice",
    [[], ["--model=org/toy"], ["--model=paraformer-zh-8404", "--hub=modelscope"]],
    ids=["default", "hub id", "modelscope"],
)
def test_only_the_files_needed_come_and_later_starts_use_no_network(hub, choice):
    assert paraserve("transcribe", *choice, FILE)[:2] == (0, [TEXTS["beijing"]])
    assert not any("int8" in path or "test.wav" in path for path in hub.seen)
    hub.seen.clear()
    assert paraserve("transcribe", *choice, FILE)[:2] == (0, [TEXTS["beijing"]])
    assert hub.seen == []


def test_pull_prepares_a_model_and_the_list_shows_it(hub):
    def on_disk():
        return {line.split()[0] for line in paraserve("models")[1] if " yes " in line}

    assert on_disk() == {"demo", "demo-streaming", "demo-punct"}
    status, (folder,), _ = paraserve("pull", "paraformer-zh")
    assert (status, on_disk()) == (0, {"demo", "demo-streaming", "demo-punct", "paraformer-zh"})
    assert "rebuilding" not in paraserve("transcribe", "--model", folder, FILE)[2]


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        (POINTER, "git-lfs pointer"),
        (b"<!DOCTYPE html><p>Sign in", "web page"),
        (MODEL[:9999], "cut-off"),
    ],
    ids=["pointer", "page", "cut off"],
)
def test_a_bad_file_is_named_and_not_kept(hub, sent, cause):
    hub.replaced["model.onnx"] = sent
    status, lines, errors = paraserve("transcribe", FILE)
    assert (status, lines) == (1, [])
    assert all(part in errors for part in (cause, "model.onnx", "HF_ENDPOINT", "--hub modelscope"))
    hub.replaced.clear()
    assert paraserve("transcribe", FILE)[:2] == (0, [TEXTS["beijing"]])


def test_no_other_model_is_ever_substituted(hub, monkeypatch, free_ports):
    assert (
        "not published on modelscope" in paraserve("pull", "paraformer-zh", "--hub=modelscope")[2]
    )
    assert "Cannot download org/absent" in paraserve("pull", "org/absent")[2]
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{free_ports[0]}")
    status, _, errors = paraserve("serve", "--port=0", "--http-port=0")
    assert status == 1
    assert all(part in errors for part in ("paraformer-zh-2024-03-09", "refused", "folder"))
