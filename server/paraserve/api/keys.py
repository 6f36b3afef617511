"""API keys."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from paraserve.errors import SetupError, UnauthenticatedError


class Keys:
    def __init__(self, keys: Sequence[str]) -> None:
        # The time that it takes to look up a digest says nothing about a key.
        self._digests = {_digest(key) for key in keys}

    def check(self, authorization: str) -> None:
        if not self._digests:
            return
        scheme, _, key = authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise UnauthenticatedError('This server needs a key: send "authorization: Bearer KEY".')
        if _digest(key.strip()) not in self._digests:
            raise UnauthenticatedError("The API key is not one of this server's.")


def read_keys(path: Path) -> list[str]:
    """One key a line. An empty file is an error, since it would leave the server open."""
    try:
        lines = [line.strip() for line in path.read_text("utf-8-sig").splitlines()]
    except (OSError, UnicodeError) as error:
        raise SetupError(f"Cannot read {path} as UTF-8 text: {type(error).__name__}.") from None
    for number, line in enumerate(lines, 1):
        if not line.startswith("#") and not all("!" <= each <= "~" for each in line):
            raise SetupError(f"Line {number} of {path} is not a key: use ASCII with no spaces.")
    if not (keys := [line for line in lines if line and not line.startswith("#")]):
        raise SetupError(f"{path} holds no API key.")
    return keys


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="replace")).digest()
