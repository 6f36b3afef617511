"""Takes the client's files from the server's source, so that each is written once."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

FILES = {
    "server": (
        "__init__.py",
        "py.typed",
        "client.py",
        "errors.py",
        "types.py",
        "v1/__init__.py",
        "v1/convert.py",
        "v1/speech_pb2*",
    ),
    "proto": ("v1/speech.proto",),
}


class SharedFiles(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if Path(self.root, "paraserve").exists():
            return  # A source distribution has them already.
        for name, patterns in FILES.items():
            folder = Path(self.root).parent / name
            for file in (file for each in patterns for file in folder.glob(f"paraserve/{each}")):
                build_data["force_include"][str(file)] = file.relative_to(folder).as_posix()
