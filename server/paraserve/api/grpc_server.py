"""The gRPC port: both speech services, health and reflection."""

import grpc

from paraserve.api.gate import Gate
from paraserve.api.grpc import riva, speech
from paraserve.api.grpc.calls import add_service, gated
from paraserve.api.grpc.probes import Probes
from paraserve.api.ports import SILENT_SECONDS, address, cannot_listen, max_connections
from paraserve.api.tls import grpc_credentials
from paraserve.v1 import convert

_OPTIONS = (
    ("grpc.max_receive_message_length", convert.MAX_MESSAGE_BYTES),
    ("grpc.server_handshake_timeout_ms", SILENT_SECONDS * 1000),
    # What a call may send before it is read. Left to grow, this reaches megabytes for each.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 192 << 10),
    # A client reconnects by itself for its next call.
    ("grpc.max_connection_idle_ms", 120_000),
    # Finds clients that vanished without closing, so that their streams are freed.
    ("grpc.keepalive_time_ms", 60_000),
    # By default, a client that pings while it waits for a long recording is cut off.
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 50),
    # By default, a burst of over a thousand new calls is cancelled before admission sees it.
    ("grpc.server.max_pending_requests", 20_000),
    ("grpc.server.max_pending_requests_hard_limit", 30_000),
)


def open_grpc(gate: Gate, *, shared: bool) -> tuple[grpc.aio.Server, str]:
    """The server, not yet started, and its address."""
    options = gate.options
    settings = (
        # Left to itself, gRPC lets a second server start on the port and take half the calls.
        ("grpc.so_reuseport", int(shared)),
        ("grpc.max_allowed_incoming_connections", max_connections()),
    )
    server = grpc.aio.server(options=(*_OPTIONS, *settings))
    for service, handlers in ((speech.SERVICE, speech.HANDLERS), (riva.SERVICE, riva.HANDLERS)):
        add_service(
            server,
            service,
            {name: gated(gate, label, handler) for name, (label, handler) in handlers.items()},
        )
    Probes(server, gate, [speech.SERVICE.full_name, riva.SERVICE.full_name])
    wanted = address(options.host, options.port)
    try:
        if credentials := grpc_credentials(options.security):
            port = server.add_secure_port(wanted, credentials)
        else:
            port = server.add_insecure_port(wanted)
    except RuntimeError as error:
        raise cannot_listen(options.host, options.port, "--port") from error
    return server, address(options.host, port)
