"""Calls to the API server, as the user."""

import json
import ssl
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Any

import httpx
import yaml

from jobgate.client import transport
from jobgate.client.checks import name_of
from jobgate.client.errors import AccessDenied, InvalidRequest, JobError, MissingCrd, NotFound, Unreachable
from jobgate.connection.errors import ConfigError, LoginError
from jobgate.connection.login import Login
from jobgate.resources import names
from jobgate.resources.base import Json
from jobgate.resources.kinds import Kind

_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_STRICT: Json = {"fieldManager": "jobgate", "fieldValidation": "Strict"}


class ClusterClient:
    def __init__(self, kubeconfig: str | None, context: str | None) -> None:
        self._source = kubeconfig, context
        self._lock = threading.Lock()
        self._login: Login | None = None
        self._pools: dict[ssl.SSLContext, httpx.Client] = {}
        self._user: str | None = None

    def login(self) -> Login:
        with self._lock, _login_errors():
            self._login = self._login or Login(*self._source)
            return self._login

    def close(self) -> None:
        with self._lock:
            while self._pools:
                self._pools.popitem()[1].close()

    def send(
        self, method: str, path: str, body: object = None, query: Json | None = None, headers: Json | None = None
    ) -> httpx.Response:
        content = body if body is None or isinstance(body, bytes) else json.dumps(body)
        return transport.with_retries(lambda: self._request(method, path, headers, content=content, params=query))

    def answers(self, path: str, seconds: float) -> bool:
        """Whether any answer comes within `seconds`."""
        try:
            self._request("GET", path, timeout=httpx.Timeout(transport.TIMEOUT.connect, read=seconds))
        except Unreachable as error:
            if isinstance(error.__cause__, httpx.ReadTimeout):
                return False
            raise
        return True

    def call(self, method: str, path: str, body: object = None, **options: Json) -> Json:
        """Like `send`, but returns the JSON, and raises if the request was refused."""
        reply = self.send(method, path, body, **options)
        if not reply.is_success:
            raise _error(reply)
        return transport.json_of(reply)

    def lines(self, path: str, query: Json) -> Iterator[str]:
        """A streamed reply. Each line keeps its newline."""
        with closing(transport.with_retries(lambda: self._request("GET", path, stream=True, params=query))) as reply:
            if not reply.is_success:
                raise _error(reply)
            with transport.reaching(f"the cluster at {self.login().server}"):
                rest = ""
                # iter_lines would also split at a carriage return or U+2028.
                for text in reply.iter_text():
                    *whole, rest = (rest + text).split("\n")
                    yield from (f"{line}\n" for line in whole)
                if rest:
                    yield rest

    def get(self, kind: Kind, namespace: str | None, name: str) -> Json | None:
        try:
            return self.call("GET", kind.path(namespace, name_of(kind.name, name)))
        except NotFound:
            return None

    def find(self, kind: Kind, namespace: str | None, labels: str = "", metadata_only: bool = False) -> list[Json]:
        """Lists objects. If `namespace` is None, it lists them in all namespaces."""
        return list(self.each(kind, namespace, labels, metadata_only))

    def each(self, kind: Kind, namespace: str | None, labels: str = "", metadata_only: bool = False) -> Iterator[Json]:
        """Like `find`, but reads one page at a time."""
        for page in self.pages(kind, namespace, labels, metadata_only):
            yield from page["items"] or []

    def pages(self, kind: Kind, namespace: str | None, labels: str = "", metadata_only: bool = False) -> Iterator[Json]:
        """Like `each`, but yields whole pages. Their resourceVersion is where a watch can start."""
        query, headers = {"limit": 500, "labelSelector": labels}, {"Accept": _METADATA_ONLY} if metadata_only else {}
        while True:
            page = self.call("GET", kind.path(namespace), query=query, headers=headers)
            yield page
            if not page["metadata"].get("continue"):
                return
            query["continue"] = page["metadata"]["continue"]

    def create(self, kind: Kind, namespace: str | None, metadata: Json, spec: Json) -> Json:
        """Adds a label which shows that jobgate created the object, so that jobgate may delete it."""
        metadata = {**metadata, "labels": {names.CREATED_BY_LABEL: names.BY_CLIENT, **metadata.get("labels", {})}}
        if user := self.user():
            metadata["annotations"] = {names.REQUESTED_BY_ANNOTATION: user, **metadata.get("annotations", {})}
        body = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, "spec": spec}
        return self.call("POST", kind.path(namespace), body, query=_STRICT)

    def apply(self, kind: Kind, namespace: str | None, manifest: Json, *, dry_run: bool = False) -> Json:
        name = name_of(kind.name, manifest["metadata"]["name"])
        query = _STRICT | {"force": True} | ({"dryRun": "All"} if dry_run else {})
        # JSON's escapes for emoji are not valid YAML. All strings are quoted, since Go reads more words as booleans.
        content = yaml.safe_dump(manifest, default_style='"').encode()
        headers = {"Content-Type": "application/apply-patch+yaml"}
        try:
            return self.call("PATCH", kind.path(namespace, name), content, query=query, headers=headers)
        except JobError as error:
            # Server-side apply answers 500 to an unknown field or a wrong type.
            if "failed to create typed patch object" not in str(error):
                raise
            raise InvalidRequest(f"{kind.name} {name} is invalid: {str(error).partition('): ')[2] or error}") from None

    def patch(self, kind: Kind, namespace: str | None, name: str, patch: Json) -> Json:
        headers = {"Content-Type": "application/merge-patch+json"}
        return self.call("PATCH", kind.path(namespace, name), patch, query=_STRICT, headers=headers)

    def signed(self, spec: Json) -> Json:
        """A patch of the spec. If it asks for an action, it has the user's name, or removes someone else's."""
        asked = [annotation for field, annotation in names.SIGNED_FIELDS.items() if field in spec]
        return {"spec": spec, "metadata": {"annotations": dict.fromkeys(asked, self.user() or None)} if asked else {}}

    def now(self) -> datetime:
        """The API server's time, since the clock of the user's computer may be wrong."""
        return parsedate_to_datetime(self.send("GET", "/version").headers["Date"])

    def user(self) -> str:
        """The user's name. Empty if the cluster does not provide it."""
        if self._user is None:
            review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
            try:
                answer = self.call("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", review)
            except (AccessDenied, NotFound):
                return ""
            self._user = answer["status"]["userInfo"].get("username", "")
        return self._user

    def _request(
        self, method: str, path: str, headers: Json | None = None, stream: bool = False, **options: Any
    ) -> httpx.Response:
        login, headers = self.login(), {"Content-Type": "application/json", **(headers or {})}
        with _login_errors(), transport.reaching(f"the cluster at {login.server}"):
            # Try a second time after a 401, since a token or a certificate may have been rotated.
            for _ in range(2):
                credential = login.credential()
                http = self._pool(login, credential.tls)
                all_headers = httpx.Headers([*credential.headers, *headers.items()], encoding="utf-8")
                reply = http.send(http.build_request(method, path, headers=all_headers, **options), stream=stream)
                if not reply.is_success:
                    reply.read()
                # A 401 with `error` comes from the operator, through the service proxy. It is about another token.
                if reply.status_code != 401 or "error" in transport.problem_of(reply):
                    break
                login.refuse(credential)
        return reply

    def _pool(self, login: Login, tls: ssl.SSLContext) -> httpx.Client:
        with self._lock:
            if tls not in self._pools:
                # The previous pool stays open, since another thread may be reading a stream from it.
                for old in list(self._pools)[:-1]:
                    self._pools.pop(old).close()
                url = login.proxy
                proxy = httpx.Proxy(str(url), ssl_context=tls if url.scheme == "https" else None) if url else None
                # There is no limit on connections, since each waiting thread needs its own.
                limits = httpx.Limits(max_connections=None, max_keepalive_connections=20)
                server, timeout = login.server, transport.TIMEOUT
                self._pools[tls] = httpx.Client(
                    base_url=server, verify=tls, proxy=proxy, trust_env=False, timeout=timeout, limits=limits
                )
            return self._pools[tls]


@contextmanager
def _login_errors() -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise (AccessDenied if isinstance(error, LoginError) else Unreachable)(str(error)) from None


def _error(reply: httpx.Response) -> JobError:
    if reply.status_code == 401:
        return AccessDenied(f"the cluster at {reply.url.host} does not accept your credentials; log in again")
    missing_kind = reply.status_code == 404 and not transport.problem_of(reply).get("details", {}).get("name")
    if missing_kind and reply.url.path.count(f"/apis/{names.GROUP}/"):
        return MissingCrd(f"jobgate is not installed in the cluster at {reply.url.host}: its CRDs are missing")
    return transport.error_of(reply)
