"""Finds the operator through Kubernetes, and gets a token for it. The user's own credential is never sent to it."""

import os
from functools import partial
from pathlib import Path

import httpx
from cachetools import TTLCache

from jobgate.client import transport
from jobgate.client.checks import qualified
from jobgate.client.cluster import ClusterClient
from jobgate.client.errors import AccessDenied, InvalidRequest, NotFound, Unreachable
from jobgate.client.operator_client import M, OperatorClient
from jobgate.resources import names
from jobgate.resources.base import Json
from jobgate.resources.keys import ObjectKey
from jobgate.resources.kinds import Kind

_SERVICE = Kind("Service", "services", "v1")
_ACCOUNT = Kind("ServiceAccount", "serviceaccounts", "v1")
OPERATOR_LABELS = "app.kubernetes.io/name=jobgate,app.kubernetes.io/component=operator"
_POD_TOKEN = Path("/jobgate/token")
# The shortest lifetime that Kubernetes allows for a token.
_TOKEN_SECONDS = 600
# The API server itself would try for 30 s.
_PROXY_SECONDS = 5
_DEFAULT_SERVICE = ObjectKey.of("jobgate-system", "jobgate")


class DiscoveredOperator(OperatorClient):
    """With no `url`, calls go through the API server's service proxy. With no token file, it requests tokens."""

    def __init__(
        self, cluster: ClusterClient, url: str | None, operator: str | None, service_account: str | None
    ) -> None:
        self._cluster = cluster
        self._account = service_account or os.environ.get("JOBGATE_SERVICE_ACCOUNT")
        operator = operator or os.environ.get("JOBGATE_OPERATOR")
        self._service = ObjectKey.of(*qualified("Service", operator, _DEFAULT_SERVICE.namespace)) if operator else None
        self.is_named = bool(operator)
        url = url or os.environ.get("JOBGATE_URL", "")
        token_file = None if self._account else _token_file(direct=bool(url))
        super().__init__(url, token_file, os.environ.get("JOBGATE_CA_FILE"))
        self._tokens: TTLCache[ObjectKey, str] = TTLCache(100, _TOKEN_SECONDS / 2)
        self._proxy: str | None = None

    @property
    def is_job_pod(self) -> bool:
        return bool(self._token_file and "JOBGATE_RUN_ID" in os.environ)

    @property
    def namespace(self) -> str:
        """The namespace that the operator runs in."""
        return self._find_service().namespace

    def probe(self, path: str) -> httpx.Response:
        """Gets a path that needs no token."""
        return self._send("GET", path, {}, None, "")

    def call(
        self, result: type[M], method: str, path: str, namespace: str, query: Json | None = None, body: object = None
    ) -> M:
        """`namespace` applies to a service account whose name was given without a namespace."""
        query = {key: value for key, value in (query or {}).items() if value is not None}
        reply = self._send(method, path, query, body, self._token(namespace))
        if reply.status_code == 401:
            with self._lock:
                self._tokens.clear()
            reply = self._send(method, path, query, body, self._token(namespace))
        return self._read(result, reply)

    def _send(self, method: str, path: str, query: Json, body: object, token: str) -> httpx.Response:
        if self.url:
            return transport.with_retries(partial(super()._send, method, path, query, body, token))
        return self._cluster.send(method, self._proxy_path() + path, body, query, {names.TOKEN_HEADER: token})

    def _location(self) -> str:
        return self.url or f"Service {self._find_service()}"

    def _proxy_path(self) -> str:
        """Reads the Service's ports first, so that no token is sent unencrypted to an operator that has TLS."""
        with self._lock:
            if self._proxy is None:
                service = self._find_service()
                try:
                    ports = self._cluster.call("GET", _SERVICE.path(service.namespace, service.name))["spec"]["ports"]
                except NotFound:
                    raise Unreachable(f"no operator answers at Service {service}: there is no such Service") from None
                except AccessDenied as error:
                    role = f"the Role {service.name}-proxy in namespace {service.namespace}"
                    raise AccessDenied(f"this needs {role}; ask an administrator, or use --url ({error})") from None
                secure = any(port.get("name") == "https" for port in ports)
                target = f"https:{service.name}:https" if secure else f"{service.name}:http"
                proxy = f"{_SERVICE.path(service.namespace)}/{target}/proxy"
                if not self._cluster.answers(f"{proxy}/healthz", _PROXY_SECONDS):
                    raise _firewall_error(service, secure)
                self._proxy = proxy
            return self._proxy

    def _find_service(self) -> ObjectKey:
        with self._lock:
            if self._service:
                return self._service
            try:
                services = self._cluster.find(_SERVICE, None, OPERATOR_LABELS, metadata_only=True)
            except AccessDenied:
                services = []
            found = [ObjectKey.of(each["metadata"]["namespace"], each["metadata"]["name"]) for each in services]
            # Anyone with a namespace can put these labels on a Service, so the labels alone are not trusted.
            if len(found) > 1 and _DEFAULT_SERVICE not in found:
                choice = ", ".join(found)
                raise InvalidRequest(f"several Services look like the operator's ({choice}); name one with --operator")
            self._service = found[0] if len(found) == 1 else _DEFAULT_SERVICE
            return self._service

    def _token(self, namespace: str) -> str:
        if self._token_file:
            return self.read_token()
        with self._lock:
            if self._account:
                account = ObjectKey.of(*qualified("ServiceAccount", self._account, namespace))
            else:
                service = self._find_service()
                account = ObjectKey.of(service.namespace, f"{service.name}-client")
            if (token := self._tokens.get(account)) is None:
                token = self._tokens[account] = self._request_token(account)
            return token

    def _request_token(self, account: ObjectKey) -> str:
        audiences = [names.TOKEN_AUDIENCE]
        if user := self._cluster.user():
            # Kubernetes refuses another person's name here, so the operator can believe it.
            audiences.append(names.USER_AUDIENCE_PREFIX + user)
        request = {"spec": {"audiences": audiences, "expirationSeconds": _TOKEN_SECONDS}}
        path = f"{_ACCOUNT.path(account.namespace, account.name)}/token"
        try:
            return str(self._cluster.call("POST", path, request)["status"]["token"])
        except NotFound:
            if self._account:
                raise AccessDenied(f"there is no ServiceAccount {account} to call the operator as") from None
            raise Unreachable(
                f"no operator found: there is no ServiceAccount {account}; if it runs elsewhere, use --operator"
            ) from None
        except AccessDenied as error:
            hint = "" if self._account else "; name an account in your own namespace with --service-account"
            raise AccessDenied(f"this needs a token for ServiceAccount {account}{hint} ({error})") from None


def _firewall_error(service: ObjectKey, secure: bool) -> Unreachable:
    scheme, port = ("https", 8443) if secure else ("http", 8080)
    return Unreachable(
        f"the API server got no answer from Service {service} within {_PROXY_SECONDS} s. A firewall probably blocks "
        "the control plane from the operator's pods, as in many private clusters. Open the pods' port to it, or run "
        f"`kubectl -n {service.namespace} port-forward service/{service.name} {port}:{scheme}` "
        f"and add `--url {scheme}://localhost:{port}`"
        + (". The operator's certificate must then name localhost" if secure else "")
    )


def _token_file(direct: bool) -> Path | None:
    if named := os.environ.get("JOBGATE_TOKEN_FILE"):
        return Path(named)
    return _POD_TOKEN if direct and _POD_TOKEN.exists() else None
