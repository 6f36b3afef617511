"""Short-lived stand-ins for a key, which open Realtime sessions and nothing else.

Each is signed with its key, so any server with the same keys takes it, and it dies with that key.
"""

import hashlib
import hmac
import json
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from functools import cache
from typing import Any

from paraserve.api.call import Call
from paraserve.api.keys import Keys, bearer
from paraserve.errors import UnauthenticatedError, check_size

_PREFIX = "ek_"
# It has to fit in a header.
_MAX_BYTES = 5000
# A browser sees the signature, which must not make guessing the key cheap.
_ROUNDS = 100_000


def issue(keys: Keys, key: bytes | None, expires_at: int, session: dict[str, Any]) -> str:
    body = json.dumps([expires_at, session], ensure_ascii=False).encode(errors="replace")
    check_size(
        "bytes of settings in a secret; send the rest by session.update", len(body), _MAX_BYTES
    )
    payload = _encode(body)
    place = keys.places.get(key or b"", 0)
    return f"{_PREFIX}{place}.{payload}.{_sign(key, payload)}"


class SecretCall(Call):
    """Takes a client secret as well as a key."""

    session: dict[str, Any] | None = None

    def check_key(self, keys: Keys) -> None:
        secret = bearer(self._authorization) or ""
        if not (secret.startswith(_PREFIX) and secret.count(".") == 2):
            super().check_key(keys)
            return
        try:
            number, payload, signature = secret.removeprefix(_PREFIX).split(".")
            self.key = [*keys.places][int(number)] if keys.places else None
            if not hmac.compare_digest(signature, _sign(self.key, payload)):
                raise ValueError
            expires_at, self.session = json.loads(urlsafe_b64decode(f"{payload}=="))
            if time.time() > expires_at:
                raise UnauthenticatedError("The client secret has expired; ask for another.")
        except (ValueError, TypeError, IndexError, RecursionError):
            raise UnauthenticatedError("The client secret is not one of this server's.") from None


def _sign(key: bytes | None, payload: str) -> str:
    signing_key = _stretch(key or b"")
    return _encode(hmac.digest(signing_key, payload.encode(), "sha256"))


@cache
def _stretch(digest: bytes) -> bytes:
    return hashlib.pbkdf2_hmac("sha256", digest, b"paraserve client secret", _ROUNDS)


def _encode(data: bytes) -> str:
    return urlsafe_b64encode(data).decode().rstrip("=")
