"""The TLS context for a cluster and a user."""

import ssl
import tempfile
from pathlib import Path
from typing import Any


class _ServerNameContext(ssl.SSLContext):
    """Applies `tls-server-name`, which httpx ignores behind an HTTP proxy, and aiohttp behind a SOCKS proxy."""

    server_name = ""

    def wrap_socket(self, *args: Any, **options: Any) -> ssl.SSLSocket:
        return super().wrap_socket(*args, **self._named(options))

    def wrap_bio(self, *args: Any, **options: Any) -> ssl.SSLObject:
        return super().wrap_bio(*args, **self._named(options))

    def _named(self, options: dict[str, Any]) -> dict[str, Any]:
        return {**options, "server_hostname": self.server_name} if self.server_name else options


def tls_context(authority: bytes, server_name: str, insecure: bool, certificate: bytes, key: bytes) -> ssl.SSLContext:
    # From Python 3.13, create_default_context refuses older cluster CAs that kubectl accepts.
    tls = _ServerNameContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.server_name = server_name
    # The kubeconfig's authority need not be a root.
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if insecure:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    elif authority:
        tls.load_verify_locations(cadata=authority.decode("ascii", errors="ignore"))
    else:
        tls.load_default_certs()
    if certificate:
        # Python reads a key only from a file. Only this user can open the folder.
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "client.pem")
            file.write_bytes(certificate + b"\n" + key)
            tls.load_cert_chain(file, password="")
    return tls
