"""Where the APIs listen."""

import asyncio
import logging
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from paraserve.errors import SetupError
from paraserve.process import raise_descriptor_limit
from paraserve.settings import ServerOptions

log = logging.getLogger(__name__)

SILENT_SECONDS = 5
"""How long a new connection may say nothing."""
LOOPBACK = {"127.0.0.1", "::1", "localhost"}


@dataclass(frozen=True)
class Running:
    grpc: str
    http: str
    limits: str
    replace_keys: Callable[[Sequence[str]], None]
    lost: asyncio.Event = field(default_factory=asyncio.Event)
    """Set when the server can do no more work, and has to be replaced."""

    def announce(self, options: ServerOptions) -> None:
        security = options.security
        log.info("%s", self.limits)
        if options.host not in LOOPBACK and not (security.api_keys or security.tls_client_ca):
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


def max_connections() -> int:
    """For each port. The last third of the descriptors is for uploads and the server's own use."""
    return raise_descriptor_limit() // 3


@contextmanager
def claim_port(host: str, port: int, option: str) -> Iterator[int]:
    """Keeps a port for this server's workers. Sharing it would otherwise hide a second server."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        if not port:
            with socket.create_server((host, 0), family=family) as probe:
                port = probe.getsockname()[1]
        claim = socket.create_server((host, port), family=family)
    except OSError as error:
        raise cannot_listen(host, port, option) from error
    with claim:
        # It stays bound but stops listening: a worker can join it, and a claim like this cannot.
        claim.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        claim.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)
        claim.shutdown(socket.SHUT_RD)
        yield port
