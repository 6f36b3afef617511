"""Where the doors listen."""

import logging
import socket
from dataclasses import dataclass

from paraserve.errors import SetupError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Addresses:
    grpc: str
    http: str

    def announce(self) -> None:
        log.info("Ready: gRPC on %s, metrics on http://%s/metrics", self.grpc, self.http)


def address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def cannot_listen(host: str, port: int, option: str) -> SetupError:
    return SetupError(
        f"Cannot listen on {address(host, port)}: the port is in use, or the address is not this"
        f" machine's. Change {option} or --host."
    )


def claim_port(host: str, port: int) -> int:
    """Checks a port that several processes will share, since sharing would hide a clash."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with socket.create_server((host, port), family=family) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        raise cannot_listen(host, port, "--port") from error
