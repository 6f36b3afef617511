"""Tells callers apart, so that each has its own part of the limits and of the device."""

import hashlib
import ipaddress
from contextlib import suppress


def identify(key: bytes | None, address: str) -> int:
    """A number for the key's digest or, with no keys, for the address.

    It is the same in every worker and on both ports, and a reload of the keys cannot change it.
    """
    digest = key or hashlib.sha256(_usual_form(address).encode()).digest()
    return int.from_bytes(digest[:8], signed=True)


def _usual_form(address: str) -> str:
    """A socket that takes both kinds of address gives an IPv4 one as `::ffff:192.0.2.1`."""
    if ":" in address:
        with suppress(ValueError):
            parsed = ipaddress.IPv6Address(address.partition("%")[0])
            return str(parsed.ipv4_mapped or parsed)
    return address
