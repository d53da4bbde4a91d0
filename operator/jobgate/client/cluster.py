"""Calls to the API server, as the user."""

import json
import threading
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime
from email.utils import parsedate_to_datetime

import httpx
import yaml

from jobgate.client import transport
from jobgate.client.checks import name_of
from jobgate.client.credentials import Credentials
from jobgate.client.errors import AccessDenied, InvalidRequest, JobError, MissingCrd, NotFound
from jobgate.resources import names
from jobgate.resources.base import Json
from jobgate.resources.kinds import Kind

_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"


class ClusterClient:
    def __init__(self, kubeconfig: str | None, context: str | None) -> None:
        self._source = kubeconfig, context
        self._lock = threading.Lock()
        self._credentials: Credentials | None = None
        self._user: str | None = None

    def credentials(self) -> Credentials:
        with self._lock:
            self._credentials = self._credentials or Credentials(*self._source)
            return self._credentials

    def close(self) -> None:
        with self._lock:
            if self._credentials:
                self._credentials.close()

    def send(
        self,
        method: str,
        path: str,
        body: object = None,
        query: Json | None = None,
        headers: dict[str, str] | None = None,
        *,
        stream: bool = False,
    ) -> httpx.Response:
        credentials = self.credentials()
        content = body if body is None or isinstance(body, bytes) else json.dumps(body)
        headers = {"Content-Type": "application/json", **(headers or {})}

        def once() -> httpx.Response:
            with transport.reaching(f"the cluster at {credentials.server}"):
                return credentials.send(method, path, headers, stream=stream, content=content, params=query)

        return transport.with_retries(once)

    def answers(self, path: str, seconds: float) -> bool:
        """Whether any answer comes in that time."""
        credentials = self.credentials()
        with transport.reaching(f"the cluster at {credentials.server}"):
            try:
                credentials.send("GET", path, {}, timeout=httpx.Timeout(transport.TIMEOUT.connect, read=seconds))
            except httpx.ReadTimeout:
                return False
        return True

    def call(
        self,
        method: str,
        path: str,
        body: object = None,
        query: Json | None = None,
        headers: dict[str, str] | None = None,
    ) -> Json:
        reply = self.send(method, path, body, query, headers)
        if not reply.is_success:
            raise _error(reply)
        return transport.json_of(reply)

    def lines(self, path: str, query: Json) -> Iterator[str]:
        """A streamed reply. Each line keeps its newline."""
        with closing(self.send("GET", path, query=query, stream=True)) as reply:
            if not reply.is_success:
                raise _error(reply)
            with transport.reaching(f"the cluster at {self.credentials().server}"):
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

    def find(self, kind: Kind, namespace: str | None, labels: str = "", *, metadata_only: bool = False) -> list[Json]:
        """Without a namespace, in all of them."""
        return list(self.each(kind, namespace, labels, metadata_only=metadata_only))

    def each(
        self, kind: Kind, namespace: str | None, labels: str = "", *, metadata_only: bool = False
    ) -> Iterator[Json]:
        """The same, a page at a time."""
        query, headers = {"limit": 500, "labelSelector": labels}, {"Accept": _METADATA_ONLY} if metadata_only else {}
        while True:
            page = self.call("GET", kind.path(namespace), query=query, headers=headers)
            yield from page["items"] or []
            if not page["metadata"].get("continue"):
                return
            query["continue"] = page["metadata"]["continue"]

    def create(self, kind: Kind, namespace: str | None, metadata: Json, spec: Json) -> Json:
        """Labelled as jobgate's own, so that jobgate may delete it."""
        metadata = {**metadata, "labels": {names.CREATED_BY_LABEL: names.BY_CLIENT, **metadata.get("labels", {})}}
        if user := self.user():
            metadata["annotations"] = {names.REQUESTED_BY_ANNOTATION: user, **metadata.get("annotations", {})}
        body = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, "spec": spec}
        return self.call("POST", kind.path(namespace), body, {"fieldManager": "jobgate", "fieldValidation": "Strict"})

    def apply(self, kind: Kind, namespace: str | None, manifest: Json, *, dry_run: bool = False) -> Json:
        name = name_of(kind.name, manifest["metadata"]["name"])
        query = {"fieldManager": "jobgate", "force": True, "fieldValidation": "Strict"}
        reply = self.send(
            "PATCH",
            kind.path(namespace, name),
            # Not JSON, whose escapes for emoji are not YAML. All quoted, since Go reads more words as booleans.
            yaml.safe_dump(manifest, default_style='"').encode(),
            query | ({"dryRun": "All"} if dry_run else {}),
            {"Content-Type": "application/apply-patch+yaml"},
        )
        if reply.is_success:
            return transport.json_of(reply)
        error = _error(reply)
        # Server-side apply answers 500 to an unknown field or a wrong type.
        if "failed to create typed patch object" in str(error):
            raise InvalidRequest(f"{kind.name} {name} is invalid: {str(error).partition('): ')[2] or error}")
        raise error

    def patch(self, kind: Kind, namespace: str | None, name: str, patch: Json) -> Json:
        headers = {"Content-Type": "application/merge-patch+json"}
        return self.call("PATCH", kind.path(namespace, name), patch, {"fieldManager": "jobgate"}, headers)

    def now(self) -> datetime:
        """By the API server's clock, since a laptop's may be far off."""
        return parsedate_to_datetime(self.send("GET", "/version").headers["Date"])

    def user(self) -> str:
        """Empty if the cluster will not say."""
        if self._user is None:
            review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
            try:
                answer = self.call("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", review)
            except (AccessDenied, NotFound):
                return ""
            self._user = answer["status"]["userInfo"].get("username", "")
        return self._user


def _error(reply: httpx.Response) -> JobError:
    if reply.status_code == 401:
        return AccessDenied(f"the cluster at {reply.url.host} does not accept your credentials; log in again")
    missing_kind = reply.status_code == 404 and not transport.problem_of(reply).get("details", {}).get("name")
    if missing_kind and reply.url.path.count(f"/apis/{names.GROUP}/"):
        return MissingCrd(f"jobgate is not installed in the cluster at {reply.url.host}: its CRDs are missing")
    return transport.error_of(reply)
