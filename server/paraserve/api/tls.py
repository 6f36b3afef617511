"""One certificate for both ports."""

import ssl

import grpc

from paraserve.errors import SetupError
from paraserve.settings import Security


def http_context(security: Security) -> ssl.SSLContext | None:
    """Also checks the files. Probes have no certificate, so the APIs ask for one themselves."""
    cert, key, client_ca = security.tls_cert, security.tls_key, security.tls_client_ca
    if not (cert or key or client_ca):
        return None
    if not (cert and key):
        raise SetupError("TLS needs both --tls-cert and --tls-key.")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(cert, key, password="")
    except OSError as error:
        raise SetupError(
            f"{cert} and {key} are not a PEM certificate and its unencrypted key: {error}"
        ) from error
    if client_ca:
        try:
            context.load_verify_locations(client_ca)
        except OSError as error:
            raise SetupError(f"{client_ca} holds no PEM certificate: {error}") from error
        context.verify_mode = ssl.CERT_OPTIONAL
    return context


def grpc_credentials(security: Security) -> grpc.ServerCredentials | None:
    if not (security.tls_cert and security.tls_key):
        return None
    pair = security.tls_key.read_bytes(), security.tls_cert.read_bytes()
    client_ca = security.tls_client_ca.read_bytes() if security.tls_client_ca else None
    return grpc.ssl_server_credentials([pair], client_ca, require_client_auth=bool(client_ca))
