"""Short-lived stand-ins for a key, which open Realtime sessions and nothing else.

Each is signed with its key, so any server with the same keys takes it, and it dies with that key.
"""

import asyncio
import hashlib
import hmac
import json
import re
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from paraserve.api.call import Call
from paraserve.api.keys import Keys, bearer
from paraserve.errors import UnauthenticatedError, check_size

# `name` stands for the key. `place` is where the key was in the list, and only helps to find it.
_SECRET = re.compile(
    r"ek_(?P<place>\d{1,9})-(?P<name>\w+)\.(?P<payload>[\w-]+)\.(?P<signature>[\w-]+)", re.ASCII
)
# It has to fit in a header.
_MAX_BYTES = 5000
# A browser sees the name and the signature, so both come from a slow hash of the key. A quick one
# would make guessing the key cheap.
_ROUNDS = 100_000
# How far a key may have moved in the list. A search of all would take a slow hash for each key.
_MAX_MOVE = 32
# What a server with no keys signs with.
_NO_KEY = b""
_UNKNOWN_SECRET = "The client secret is not one of this server's."

# The slow hashes that have been needed so far, by the key's digest, and those digests by name.
_signing_keys: dict[bytes, bytes] = {}
_digests: dict[str, bytes] = {}
# Anyone can ask for a search, so all searches share one thread.
_searcher = ThreadPoolExecutor(1)


def issue(keys: Keys, key: bytes | None, expires_at: int, session: dict[str, Any]) -> str:
    body = json.dumps([expires_at, session], ensure_ascii=False).encode(errors="replace")
    check_size(
        "bytes of settings in a secret; send the rest by session.update", len(body), _MAX_BYTES
    )
    payload = _encode(body)
    digest = key or _NO_KEY
    signing_key = _signing_key(digest)
    place = keys.places.get(digest, 0)
    return f"ek_{place}-{_name(signing_key)}.{payload}.{_sign(signing_key, payload)}"


async def find_key(keys: Keys, authorization: str) -> None:
    """Hashes keys until a secret's own is known, so that `SecretCall` can look it up at once."""
    secret = _SECRET.fullmatch(bearer(authorization) or "")
    if not secret or secret["name"] in _digests:
        return
    old_place = int(secret["place"])
    places = keys.places or {_NO_KEY: 0}
    nearby = (digest for digest, place in places.items() if abs(place - old_place) <= _MAX_MOVE)
    unhashed = [digest for digest in nearby if digest not in _signing_keys]
    for digest in sorted(unhashed, key=lambda each: abs(places[each] - old_place)):
        await asyncio.get_running_loop().run_in_executor(_searcher, _signing_key, digest)
        if secret["name"] in _digests:
            return


class SecretCall(Call):
    """Takes a client secret as well as a key. Await `find_key` first."""

    session: dict[str, Any] | None = None

    def check_key(self, keys: Keys) -> None:
        secret = _SECRET.fullmatch(bearer(self._authorization) or "")
        if not secret:
            super().check_key(keys)
            return
        digest = _digests.get(secret["name"])
        if digest is None or digest not in (keys.places or [_NO_KEY]):
            raise UnauthenticatedError(_UNKNOWN_SECRET)
        payload = secret["payload"]
        if not hmac.compare_digest(secret["signature"], _sign(_signing_key(digest), payload)):
            raise UnauthenticatedError(_UNKNOWN_SECRET)
        try:
            expires_at, self.session = json.loads(urlsafe_b64decode(f"{payload}=="))
            has_expired = time.time() > expires_at
        except (ValueError, TypeError, RecursionError):  # Whoever has the key can sign anything.
            raise UnauthenticatedError(_UNKNOWN_SECRET) from None
        if has_expired:
            raise UnauthenticatedError("The client secret has expired; ask for another.")
        self.key = digest or None


def _signing_key(digest: bytes) -> bytes:
    if digest not in _signing_keys:
        signing_key = hashlib.pbkdf2_hmac("sha256", digest, b"paraserve client secret", _ROUNDS)
        _digests[_name(signing_key)] = digest
        _signing_keys[digest] = signing_key
    return _signing_keys[digest]


def _name(signing_key: bytes) -> str:
    return hashlib.sha256(signing_key).hexdigest()[:24]


def _sign(signing_key: bytes, payload: str) -> str:
    return _encode(hmac.digest(signing_key, payload.encode(), "sha256"))


def _encode(data: bytes) -> str:
    return urlsafe_b64encode(data).decode().rstrip("=")
