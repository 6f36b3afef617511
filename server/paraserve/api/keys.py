"""API keys."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from paraserve.errors import SetupError, UnauthenticatedError


class Keys:
    def __init__(self, keys: Sequence[str]) -> None:
        self.replace(keys)

    def replace(self, keys: Sequence[str]) -> None:
        """From any thread."""
        # The time that it takes to look up a digest says nothing about a key.
        self._numbers = {_digest(key): number for number, key in enumerate(keys)}

    def check(self, authorization: str) -> int | None:
        """The key's number, or None if the server has no keys."""
        if not self._numbers:
            return None
        scheme, _, key = authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise UnauthenticatedError('This server needs a key: send "authorization: Bearer KEY".')
        if (number := self._numbers.get(_digest(key.strip()))) is None:
            raise UnauthenticatedError("The API key is not one of this server's.")
        return number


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
