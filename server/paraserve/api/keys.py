"""API keys."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from paraserve.errors import SetupError, UnauthenticatedError

UNKNOWN_KEY = "The API key is not one of this server's."


class Keys:
    """A key is known by its digest. The time that it takes to look one up says nothing about it."""

    def __init__(self, keys: Sequence[str]) -> None:
        self.replace(keys)

    def __contains__(self, digest: bytes | None) -> bool:
        return digest in self.places

    def replace(self, keys: Sequence[str]) -> None:
        self.places = {_digest(key): place for place, key in enumerate(keys)}
        """Where each key is in the list. A reload may move it."""

    def check(self, authorization: str) -> bytes | None:
        """The key's digest, or None if the server has no keys."""
        if not self.places:
            return None
        key = bearer(authorization)
        if key is None:
            raise UnauthenticatedError('This server needs a key: send "authorization: Bearer KEY".')
        digest = _digest(key)
        if digest not in self:
            raise UnauthenticatedError(UNKNOWN_KEY)
        return digest


def bearer(authorization: str) -> str | None:
    scheme, _, key = authorization.partition(" ")
    return key.strip() if scheme.lower() == "bearer" else None


def read_keys(path: Path) -> list[str]:
    """One key a line. An empty file is an error, since it would leave the server open."""
    try:
        lines = [line.strip() for line in path.read_text("utf-8-sig").splitlines()]
    except (OSError, UnicodeError) as error:
        raise SetupError(f"Cannot read {path} as UTF-8 text: {type(error).__name__}.") from None
    for number, line in enumerate(lines, 1):
        if not line.startswith("#") and not all("!" <= each <= "~" for each in line):
            raise SetupError(f"Line {number} of {path} is not a key: use ASCII with no spaces.")
    keys = [line for line in lines if line and not line.startswith("#")]
    if not keys:
        raise SetupError(f"{path} holds no API key.")
    return keys


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="replace")).digest()
