"""The adapter's calls to the operator."""

import ssl
import time
from contextlib import suppress
from pathlib import Path

import httpx

from jobgate.adapter.output import note, one_line
from jobgate.core.remote import AdapterNews, AdapterOrders
from jobgate.core.reports import Update

_LONGEST_PAUSE = 5.0


class Dismissed(Exception):
    """The operator will not listen to this adapter, as when it is no longer the current one."""


class Operator:
    def __init__(self, url: str, token_file: Path, ca_file: str | None) -> None:
        trust = ssl.create_default_context(cafile=ca_file or None)
        self._http = httpx.Client(base_url=url, verify=trust, trust_env=False, timeout=20)
        self._token_file = token_file

    def tell(self, news: AdapterNews) -> AdapterOrders:
        return AdapterOrders.model_validate_json(self._post("/v1/remote", news.model_dump_json(exclude_none=True)))

    def report(self, update: Update) -> None:
        # A refused report must not keep the job's address or its end from being told.
        with suppress(Dismissed):
            self._post("/v1/report", update.model_dump_json(exclude_unset=True))

    def _post(self, path: str, body: str) -> bytes:
        """Tries for as long as the operator is away. Every call is safe to repeat."""
        pause, noted = 0.25, False
        while True:
            # The kubelet replaces the token before it expires.
            token = self._token_file.read_text().strip()
            headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
            try:
                reply = self._http.post(path, content=body, headers=headers)
            except httpx.TransportError as error:
                problem = f"{type(error).__name__}: {error}"
            else:
                if reply.is_success:
                    return reply.content
                problem = f"{reply.status_code} {one_line(reply.text, 300)}"
                if reply.status_code in (400, 409, 413):
                    raise Dismissed(f"the operator answered {problem}")
            if not noted:
                note(f"waiting for the operator ({problem})")
            time.sleep(pause)
            pause, noted = min(pause * 2, _LONGEST_PAUSE), True
