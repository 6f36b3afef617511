"""Keeps other sites' pages from using the server through their visitors' browsers."""

import ipaddress
from contextlib import suppress
from urllib.parse import urlsplit

from aiohttp import web

from paraserve.api.ports import LOOPBACK
from paraserve.errors import ForbiddenError, quoted
from paraserve.settings import Security, ServerOptions


def check_origin(request: web.Request, options: ServerOptions) -> None:
    security, origin = options.security, request.headers.get("Origin")
    # Some libraries send an Origin with every WebSocket. A browser's always has a User-Agent too.
    if is_websocket(request) and "User-Agent" not in request.headers:
        with suppress(ValueError):
            if urlsplit(origin or "").netloc.lower() == request.host.lower():
                return
    # A page's GET to its own host has no Origin. Other machines may use any name for this one.
    if (
        origin is None
        and request.method == "GET"
        and (options.host in LOOPBACK or "Mozilla" in request.headers.get("User-Agent", ""))
    ):
        origin = f"{request.scheme}://{request.host}"
        if _is_allowed(f"https://{request.host}", security):  # A proxy may have ended TLS.
            return
    if origin is not None and not (
        _is_allowed(origin, security) or _is_own(origin, request, security)
    ):
        raise ForbiddenError(
            f"Pages from {quoted(origin)} may not use this server unless --allow-origin names them."
        )


def is_websocket(request: web.Request) -> bool:
    return request.headers.get("Upgrade", "").lower() == "websocket"


def cors_headers(request: web.Request, security: Security) -> dict[str, str]:
    origin = request.headers.get("Origin", "")
    if not (origin and _is_allowed(origin, security)):
        return {"Vary": "Origin"}
    return {
        "Vary": "Origin",
        "Access-Control-Allow-Origin": origin,
        "Access-Control-Allow-Headers": request.headers.get("Access-Control-Request-Headers", ""),
        "Access-Control-Expose-Headers": "x-request-id, x-paraserve-warnings",
    }


def _is_allowed(origin: str, security: Security) -> bool:
    return not {origin.lower(), "*"}.isdisjoint(
        each.lower().strip(" /") for each in security.origins
    )


def _is_own(origin: str, request: web.Request, security: Security) -> bool:
    """Against DNS rebinding, a host name counts as our own only with a certificate or a key."""
    with suppress(ValueError):
        site = urlsplit(origin)
        if site.netloc.lower() != request.host.lower():
            return False
        if security.tls_cert or security.api_keys or site.hostname == "localhost":
            return True
        ipaddress.ip_address(site.hostname or "")
        return True
    return False
