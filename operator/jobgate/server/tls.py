"""TLS for the HTTP API."""

import logging
import ssl
from pathlib import Path

log = logging.getLogger(__name__)


class Tls:
    def __init__(self, folder: Path, name: str | None) -> None:
        self.name = name
        """The certificate's host name. A standby connects to the leader's IP address, and verifies this name."""
        self._folder = folder
        authority = folder / "ca.crt"
        self.authority = authority.read_text() if authority.exists() else None
        self.client = ssl.create_default_context(cadata=self.authority)
        self._loaded_at = self._changed_at()
        self._current, self.server = self._load(), self._load()
        self.server.sni_callback = self._choose

    def _changed_at(self) -> float:
        return (self._folder / "tls.crt").stat().st_mtime

    def _load(self) -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(self._folder / "tls.crt", self._folder / "tls.key")
        return context

    def _choose(self, connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        """Runs for each new connection, so that a renewed certificate needs no restart."""
        try:
            if (changed_at := self._changed_at()) != self._loaded_at:
                self._current, self._loaded_at = self._load(), changed_at
        except OSError as error:
            log.warning("keeping the old certificate: %s", error)
        connection.context = self._current
