"""Hugging Face and ModelScope on this machine. Like the real hub, it sends weights by Xet."""

import hashlib
import json
import tempfile
import urllib.parse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import hf_xet

NEWEST = "a" * 40
_CHUNK_BYTES = 1 << 16


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def git_id(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def xet_hash(data):
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        return hf_xet.hash_files([file.name])[0].hash


def xorb(data):
    """Xet's container, and the number of chunks in it. Each is stored uncompressed."""
    starts, packed = range(0, len(data), _CHUNK_BYTES), bytearray()
    for start in starts:
        size = len(chunk := data[start : start + _CHUNK_BYTES]).to_bytes(3, "little")
        version = compression = bytes(1)
        packed += version + size + compression + size + chunk
    return bytes(packed), len(starts)


def is_weights(name):
    return name.endswith((".onnx", ".safetensors"))


class MockHub(ThreadingHTTPServer):
    def __init__(self, repositories, files):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories, self.files = repositories, files
        self.seen = []
        self.xet = self.lists_checksums = True
        self.replaced = {}
        """What plain HTTP sends in place of a file."""
        self.status = None
        """If set, the answer to everything."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        hub, url = self.server, urllib.parse.urlparse(self.path)
        hub.seen.append(self.path)
        parts = url.path.split("/")
        name = dict(urllib.parse.parse_qsl(url.query)).get("FilePath") or parts[-1]
        commit = next((part for part in parts if len(part) == len(NEWEST)), NEWEST)
        if hub.status:
            self.answer(hub.status, {})
        elif parts[1] in {"token", "v1", "v2", "xorb"}:
            self.xet(parts[1], name)
        elif not any(repository in url.path for repository in hub.repositories):
            self.answer(404, {}, {"X-Error-Code": "RepoNotFound"})
        elif "tree" in parts:
            self.answer(*((200, self.tree()) if hub.lists_checksums else (404, {})))
        elif url.path.startswith("/api/models/"):
            siblings = [{"rfilename": each} for each in hub.files]
            self.answer(200, {"id": "any", "sha": commit, "siblings": siblings})
        elif url.path.endswith("/repo/files"):
            listing = [
                {"Path": each, "Size": len(data), "Type": "blob", "Sha256": sha256(data)}
                for each, data in hub.files.items()
            ]
            self.answer(200, {"Code": 200, "Data": {"Files": listing}})
        elif name in hub.files:
            self.file(name, commit)
        else:
            self.answer(404, {})

    do_HEAD = do_GET

    def tree(self):
        return [
            {"type": "file", "path": name, "size": len(data), "oid": git_id(data)}
            | ({"lfs": {"oid": sha256(data), "size": len(data), "pointerSize": 1}} if large else {})
            for name, data in self.server.files.items()
            for large in [is_weights(name)]
        ]

    def file(self, name, commit):
        hub, data = self.server, self.server.files[name]
        tag = sha256(data) if is_weights(name) else git_id(data)
        headers = {"ETag": f'"{tag}"', "X-Repo-Commit": commit}
        if hub.xet and is_weights(name):
            headers |= {"X-Xet-Hash": xet_hash(data), "X-Xet-Refresh-Route": f"{hub.url}/token"}
        self.answer(200, hub.replaced.get(name, data), headers)

    def xet(self, route, file_hash):
        hub = self.server
        if route == "token":
            grant = {"casUrl": hub.url, "accessToken": "mock", "exp": 2**32}
            names = "X-Xet-Cas-Url", "X-Xet-Access-Token", "X-Xet-Token-Expiration"
            return self.answer(200, grant, dict(zip(names, grant.values(), strict=True)))
        data = next(each for each in hub.files.values() if each and xet_hash(each) == file_hash)
        packed, count = xorb(data)
        if route == "xorb":
            whole = f"bytes 0-{len(packed) - 1}/{len(packed)}"
            return self.answer(206, packed, {"Content-Range": whole})
        if route == "v2":  # The client then asks in the first version.
            return self.answer(404, {})
        first_byte = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").split("-")[0]
        if int(first_byte) >= len(data):
            return self.answer(416, b"")
        chunks = {"start": 0, "end": count}
        location = {
            "url": f"{hub.url}/xorb/{file_hash}",
            "url_range": {"start": 0, "end": len(packed) - 1},
            "range": chunks,
        }
        reconstruction = {
            "terms": [{"hash": file_hash, "range": chunks, "unpacked_length": len(data)}],
            "fetch_info": {file_hash: [location]},
            "offset_into_first_range": 0,
        }
        return self.answer(200, reconstruction)

    def answer(self, status, body, headers=None):
        self.send_response(status)
        if not isinstance(body, bytes):
            body = json.dumps(body).encode()
            self.send_header("Content-Type", "application/json")
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass
