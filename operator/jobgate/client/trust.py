"""The files by which a caller and the operator know each other."""

import ssl
from pathlib import Path

from jobgate.client.errors import AccessDenied, InvalidRequest


def read_token(file: Path) -> str:
    """Call it for each request, since the kubelet rotates the token."""
    try:
        token = file.read_text("ascii").strip()
    except (OSError, ValueError) as error:
        raise AccessDenied(f"cannot read a token from {file}: {error}") from None
    # An HTTP client would refuse such a header with an error that quotes it.
    if not token or not token.isprintable():
        raise AccessDenied(f"{file} does not hold a token")
    return token


def tls_context(ca_file: str | None) -> ssl.SSLContext:
    """With no file, it trusts the system's authorities."""
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise InvalidRequest(f"cannot read certificates from {ca_file}: {error}") from None
