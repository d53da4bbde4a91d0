"""The adapter's calls to the operator."""

import ssl
import time
from contextlib import suppress
from pathlib import Path

import httpx

from jobgate.adapter.output import note, one_line
from jobgate.protocol.remote import AdapterInstructions, AdapterReport
from jobgate.protocol.reports import Update
from jobgate.resources.base import Model

_RETRY_SECONDS = 1.0
_TIMEOUT = httpx.Timeout(20, connect=3)


class Dismissed(Exception):
    """The operator will not listen to this adapter, as when it is no longer the current one."""


class Away(Exception):
    """The operator cannot answer just now."""


class Operator:
    """Every call is safe to repeat. A patient one is repeated for as long as the operator is away."""

    def __init__(self, url: str, token_file: Path, ca_file: str | None) -> None:
        trust = ssl.create_default_context(cafile=ca_file or None)
        self._http = httpx.Client(base_url=url, verify=trust, trust_env=False, timeout=_TIMEOUT)
        self._token_file = token_file
        self._away = False

    def tell(self, news: AdapterReport, *, patient: bool = True) -> AdapterInstructions:
        return AdapterInstructions.model_validate_json(self._post("/v1/remote", news, patient))

    def report(self, update: Update, *, patient: bool = True) -> None:
        # A refused report must not keep the job's address or its end from being told.
        with suppress(Dismissed):
            self._post("/v1/report", update, patient)

    def _post(self, path: str, body: Model, patient: bool) -> bytes:
        while patient:
            with suppress(Away):
                return self._post_once(path, body)
            time.sleep(_RETRY_SECONDS)
        return self._post_once(path, body)

    def _post_once(self, path: str, body: Model) -> bytes:
        # The kubelet replaces the token before it expires.
        headers = {"Authorization": f"Bearer {self._token_file.read_text().strip()}"}
        try:
            reply = self._http.post(path, json=body.model_dump(mode="json", exclude_unset=True), headers=headers)
        except httpx.TransportError as error:
            problem = f"{type(error).__name__}: {error}"
        else:
            if reply.is_success:
                self._away = False
                return reply.content
            problem = f"{reply.status_code} {one_line(reply.text, 300)}"
            if reply.status_code in (400, 409, 413):
                raise Dismissed(f"the operator answered {problem}")
        if not self._away:
            note(f"waiting for the operator ({problem})")
        self._away = True
        raise Away
