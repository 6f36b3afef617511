"""Where the APIs listen."""

import asyncio
import logging
import socket
from dataclasses import dataclass, field

from paraserve.errors import SetupError
from paraserve.settings import ServerOptions

log = logging.getLogger(__name__)

_LOOPBACK = {"127.0.0.1", "::1", "localhost"}


@dataclass(frozen=True)
class Running:
    grpc: str
    http: str
    limits: str
    lost: asyncio.Event = field(default_factory=asyncio.Event)
    """Set when the server can do no more work, and has to be replaced."""

    def announce(self, options: ServerOptions) -> None:
        security = options.security
        log.info("%s", self.limits)
        if options.host not in _LOOPBACK and not (security.api_keys or security.tls_client_ca):
            log.warning("Anyone who can reach %s can use it; see --api-keys-file.", self.grpc)
        scheme = "https" if security.tls_cert else "http"
        log.info("Ready: gRPC on %s, HTTP on %s://%s", self.grpc, scheme, self.http)


def address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def cannot_listen(host: str, port: int, option: str) -> SetupError:
    return SetupError(
        f"Cannot listen on {address(host, port)}: the port is in use, or the address is not this"
        f" machine's. Change {option} or --host."
    )


def claim_port(host: str, port: int, option: str) -> int:
    """Checks a port that several processes will share, since sharing would hide a clash."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with socket.create_server((host, port), family=family) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        raise cannot_listen(host, port, option) from error
