"""One context of a kubeconfig, or the pod's own account, and its current credential."""

import base64
import functools
import math
import os
import ssl
import threading
import time
from dataclasses import dataclass, field
from urllib.parse import quote

from yarl import URL

from jobgate.connection.errors import ConfigError, LoginError
from jobgate.connection.kubeconfig import ContextEntry, User, find_context, read_context
from jobgate.connection.plugin import run_plugin
from jobgate.connection.proxies import is_loopback, proxy_for
from jobgate.connection.tls import tls_context

# Token and certificate files are rotated in place.
_REREAD_SECONDS = 60


@dataclass(frozen=True, eq=False)
class Credential:
    tls: ssl.SSLContext
    """The same object until a certificate changes, so that connections can be kept."""
    headers: list[tuple[str, str]] = field(repr=False)
    expires: float


class Login:
    def __init__(self, kubeconfig: str | None = None, context: str | None = None) -> None:
        self._context = found = find_context(kubeconfig, context)
        self.server, self.namespace = found.cluster.server, found.namespace
        # The proxy variables of a pod are meant for addresses outside its cluster.
        self.proxy = proxy_for(URL(self.server), found.cluster.proxy_url, os.environ if found.files else {})
        self._tls = functools.lru_cache(1)(tls_context)
        self._lock = threading.Lock()
        self._credential: Credential | None = None
        self._refused: Credential | None = None

    @property
    def current(self) -> Credential | None:
        """None if the credential must be renewed."""
        held = self._credential
        return held if held and held is not self._refused and time.time() < held.expires else None

    def credential(self) -> Credential:
        """May run a plugin, which may wait for the user."""
        with self._lock:
            if held := self.current:
                return held
            if self._refused:
                # Clear this first, so that the old credential is tried again if the files are gone.
                self._refused = None
                self._reread()
            try:
                self._credential = self._renew()
            except (OSError, UnicodeError) as error:
                whose = f"context {self._context.name}" if self._context.files else "the pod's ServiceAccount"
                raise ConfigError(f"cannot use the certificates or the token of {whose}: {error}") from None
            return self._credential

    def refuse(self, credential: Credential) -> None:
        """Call this when the API server has answered 401 to the credential."""
        if credential is self._credential:
            self._refused = credential

    def _reread(self) -> None:
        """The user may have logged in again. But the context must still point to the same cluster."""
        if self._context.files:
            context = read_context(self._context.files, self._context.name)
            if context.cluster.server != self.server:
                raise ConfigError(f"context {context.name} no longer points to {self.server}; start jobgate again")
            self._context = context

    def _renew(self) -> Credential:
        cluster, user, server = self._context.cluster, self._context.user, URL(self.server)
        authorization, certificate, key, expires = "", b"", b"", time.time() + _REREAD_SECONDS
        # Never send a secret over a network without encryption.
        if server.scheme == "https" or is_loopback(server):
            authorization, (certificate, key) = _authorization(self._context), user.certificate_and_key()
            if user.plugin and not (authorization or certificate):
                issued = run_plugin(user.plugin, cluster)
                authorization = _bearer(issued.token)
                certificate, key = issued.client_certificate_data, issued.client_key_data
                expires = issued.expiration_timestamp.timestamp() if issued.expiration_timestamp else math.inf
        headers = [(name, value) for name, value in (("Authorization", authorization), *_impersonation(user)) if value]
        for name, value in headers:
            # An HTTP client would refuse the value too, but its error would quote the secret.
            if not value.isprintable():
                raise ConfigError(f"the kubeconfig's value for the {name} header holds a control character")
        insecure = cluster.insecure_skip_tls_verify
        tls = self._tls(cluster.authority(), cluster.tls_server_name, insecure, certificate, key)
        return Credential(tls, headers, expires)


def _bearer(token: str) -> str:
    return f"Bearer {token.strip()}" if token.strip() else ""


def _authorization(context: ContextEntry) -> str:
    user = context.user
    if user.token_file and (user.token_file.exists() or not user.token):
        return _bearer(user.token_file.read_text())
    if user.token:
        return _bearer(user.token)
    if user.username:
        return f"Basic {base64.b64encode(f'{user.username}:{user.password}'.encode()).decode()}"
    return _from_auth_provider(context) if user.auth_provider else ""


def _from_auth_provider(context: ContextEntry) -> str:
    """The kubernetes package refreshes an OIDC token, and saves the new one in the kubeconfig as kubectl does."""
    from kubernetes.client import Configuration
    from kubernetes.config import load_kube_config

    settings = Configuration()
    try:
        load_kube_config(os.pathsep.join(map(str, context.files)), context.name, settings)
    except Exception as error:  # A malformed entry can make the package raise any exception.
        raise LoginError(f"the kubeconfig's auth-provider failed: {' '.join(str(error).split())}") from error
    if not (header := settings.api_key.get("BearerToken")):
        raise LoginError("the kubeconfig's auth-provider gave no token; log in again, or use a credential plugin")
    return str(header)


def _impersonation(user: User) -> list[tuple[str, str]]:
    headers = [("Impersonate-User", user.as_user), ("Impersonate-Uid", user.as_uid)]
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    return headers
