"""Keeps the Secret, the caBundle and this replica's TLS context in line. Every replica does this, with no leader."""

import asyncio
import logging
import ssl
from base64 import b64decode, b64encode
from datetime import datetime
from tempfile import NamedTemporaryFile

from jobgate.controller.runtime import Clock
from jobgate.core.executors.existing.probe import CONFIGURATION, WebhookConfiguration, configuration_gap
from jobgate.core.ports import Refused, Unavailable
from jobgate.kube.api import JSON_PATCH, KubeApi
from jobgate.resources.kinds import SECRET, Kind
from jobgate.tools.validate.review import VALIDATING_CONFIGURATION
from jobgate.webhook import certificates
from jobgate.webhook.certificates import KeyPair

log = logging.getLogger(__name__)

_EVERY_SECONDS = 3
_AFTER_CONFLICT_SECONDS = 0.1
_CALL_SECONDS = 10


class CertificateKeeper:
    def __init__(self, api: KubeApi, namespace: str, name: str, now: Clock, validates: bool = False) -> None:
        """`name` is that of the Secret and the configurations. With `validates`, there is a validating one too."""
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.problem: str | None = None
        self._api, self._namespace, self._name, self._now = api, namespace, name, now
        self._validates = validates
        self._serving: KeyPair | None = None
        self._trusted_since: dict[KeyPair, datetime] = {}

    @property
    def trusted_until(self) -> datetime | None:
        """None if the API server does not trust this replica now."""
        return self._serving.expires_at if self._serving and self._serving in self._trusted_since else None

    async def run(self) -> None:
        while True:
            try:
                problem = await self.sync()
            except (Refused, Unavailable, OSError) as error:
                if isinstance(error, Refused) and error.status == 409:
                    await asyncio.sleep(_AFTER_CONFLICT_SECONDS)
                    continue
                problem = str(error)
            if problem and problem != self.problem:
                log.warning("cannot maintain the webhook's certificate: %s", problem)
            self.problem = problem
            await asyncio.sleep(_EVERY_SECONDS)

    async def sync(self) -> str | None:
        """Returns what is missing, if anything. Each write is conditional on the version that was read."""
        # The configuration is read before the Secret. So a caBundle is never replaced by one from an older Secret.
        configuration = await self._read(CONFIGURATION)
        if configuration is None:
            self._trusted_since = {}
            return configuration_gap(self._name, None)
        self._note_trust(list(self._trusted_since), configuration.ca_bundle)

        now = self._now()
        kept, problem = await self._sync_secret(configuration.host, now)
        if not kept:
            return problem
        self._note_trust(kept, configuration.ca_bundle)
        self._serve(certificates.to_serve(kept, self._trusted_since, now))

        # Without the Secret, the replicas could disagree. Then each would remove the others' certificates.
        bundle = configuration.ca_bundle if problem and configuration.ca_bundle else certificates.ca_bundle(kept)
        await self._write_bundle(CONFIGURATION, configuration, bundle)
        self._note_trust(kept, bundle)
        if self._validates:
            # This comes last, so that a fault here never keeps the pods' webhook from its certificate.
            if not (validating := await self._read(VALIDATING_CONFIGURATION)):
                return f"the {VALIDATING_CONFIGURATION.name} {self._name} is missing. Upgrade or sync the chart"
            await self._write_bundle(VALIDATING_CONFIGURATION, validating, bundle)
        return problem

    async def _read(self, kind: Kind) -> WebhookConfiguration | None:
        return WebhookConfiguration.read(await self._api.get_or_none(kind.path(name=self._name), seconds=_CALL_SECONDS))

    async def _write_bundle(self, kind: Kind, configuration: WebhookConfiguration, bundle: bytes) -> None:
        if bundle != configuration.ca_bundle:
            patch = [
                {"op": "replace", "path": "/metadata/resourceVersion", "value": configuration.version},
                {"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": b64encode(bundle).decode()},
            ]
            path = kind.path(name=self._name)
            await self._api.send("PATCH", path, patch, content_type=JSON_PATCH, seconds=_CALL_SECONDS)
            log.info("wrote the caBundle of %s %s", kind.name, self._name)

    async def _sync_secret(self, host: str, now: datetime) -> tuple[list[KeyPair], str | None]:
        path, own = SECRET.path(self._namespace, self._name), [self._serving] if self._serving else []
        secret = await self._api.get_or_none(path, seconds=_CALL_SECONDS)
        if secret is None:
            # The right to create a Secret would let the operator get the token of any ServiceAccount beside it.
            problem = f"the Secret {self._namespace}/{self._name} is missing. Upgrade or sync the chart to restore it"
            return [each for each in own if each.is_usable(now)], problem
        stored = filter(None, (KeyPair.read(b64decode(each or "")) for each in secret.get("data", {}).values()))
        # If the Secret was emptied, the certificate in use goes back into it, and so stays trusted.
        kept = certificates.to_keep([*stored, *own], host, now)
        data = {f"{each.serial:x}.pem": b64encode(each.pem).decode() for each in kept}
        if data != secret.get("data"):
            await self._api.send("PUT", path, secret | {"data": data}, seconds=_CALL_SECONDS)
            log.info("stored the webhook's certificate, which is valid until %s", kept[-1].expires_at)
        return kept, None

    def _note_trust(self, pairs: list[KeyPair], bundle: bytes) -> None:
        now = self._now()
        self._trusted_since = {each: self._trusted_since.get(each, now) for each in pairs if each.certificate in bundle}

    def _serve(self, pair: KeyPair) -> None:
        if pair != self._serving:
            # The ssl module reads keys only from files. Only this user can read the file, and it is deleted at once.
            with NamedTemporaryFile(buffering=0) as file:
                file.write(pair.pem)
                self.tls.load_cert_chain(file.name)
            self._serving = pair
