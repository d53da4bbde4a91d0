"""A Client for one signed-in person. Pages and actions get no other, so none of them can skip a review.

Its two connections have no credentials. They pass each request on to the console's own connections: a request for
Kubernetes after a review here, and a request for the operator with the person's name, so that the operator reviews it.
"""

from collections.abc import Iterator

import httpx

from jobgate.client import transport
from jobgate.client.client import Client
from jobgate.client.cluster import ClusterClient
from jobgate.client.discovery import DiscoveredOperator
from jobgate.client.errors import AccessDenied
from jobgate.client.operator_client import M, OperatorClient
from jobgate.client.queries import RunRef
from jobgate.connection.login import Login
from jobgate.console.hosted.merging import LISTS
from jobgate.console.hosted.reviews import ConsoleAccount, Reviews
from jobgate.console.hosted.rights import Right, right_for, right_to_change_hold
from jobgate.protocol.people import ConsoleUser, join_credential
from jobgate.protocol.runs import LiveLogs
from jobgate.resources import kinds
from jobgate.resources.base import Json
from jobgate.resources.kinds import Kind


class ReviewedCluster(ClusterClient):
    def __init__(self, own: ClusterClient, reviews: Reviews, hold_policy: bool) -> None:
        super().__init__(None, None)
        self._own, self._reviews, self._hold_policy = own, reviews, hold_policy

    def login(self) -> Login:
        """Any way to the API server other than `send` and `lines` ends here."""
        raise AccessDenied("the hosted console does not make this request")

    def user(self) -> str:
        return self._reviews.person.name

    def send(
        self, method: str, path: str, body: object = None, query: Json | None = None, headers: Json | None = None
    ) -> httpx.Response:
        if (method, path) != ("GET", "/version"):
            self._review(right_for(method, path, query or {}, headers or {}))
        return self._own.send(method, path, body, query, headers)

    def lines(self, path: str, query: Json) -> Iterator[str]:
        self._review(right_for("GET", path, query, {}))
        return self._own.lines(path, query)

    def pages(self, kind: Kind, namespace: str | None, labels: str = "", metadata_only: bool = False) -> Iterator[Json]:
        """For all namespaces, it lists those that the person may read."""
        some = self._reviews.namespaces_with(Right("list", kind.plural)) if kind.namespaced and not namespace else None
        for each in some or [namespace or ""]:
            yield from super().pages(kind, each, labels, metadata_only)

    def _review(self, right: Right) -> None:
        self._reviews.require(right)
        if self._hold_policy and (right.verb, right.resource) == ("patch", kinds.JOB_HOLD.plural):
            hold = self._own.call("GET", kinds.JOB_HOLD.path(right.namespace, right.name))
            self._reviews.require(right_to_change_hold(right.namespace, hold["spec"]))


class ReviewedOperator(DiscoveredOperator):
    def __init__(self, cluster: ReviewedCluster, own: OperatorClient, reviews: Reviews) -> None:
        super().__init__(cluster, own.url, None, None)
        self._own, self._reviews = own, reviews

    def call(
        self, result: type[M], method: str, path: str, namespace: str, query: Json | None = None, body: object = None
    ) -> M:
        """For all namespaces, it lists those that the person may read."""
        listing = LISTS.get(path) if method == "GET" else None
        some = self._reviews.namespaces_with(Right("list", listing.resource)) if listing else None
        if not listing or some is None:
            return super().call(result, method, path, namespace, query, body)
        paths = [f"/v1/namespaces/{each}{path.removeprefix('/v1')}" for each in some]
        parts = [self.call(result, method, each, namespace, query) for each in paths]
        return result.model_validate(listing.merge(parts, query or {}))

    def _token(self, namespace: str) -> str:
        return join_credential(self._own.read_token(), self._reviews.person)

    def _send(self, method: str, path: str, query: Json, body: object, token: str) -> httpx.Response:
        return transport.with_retries(lambda: self._own._send(method, path, query, body, token))


class PersonClient(Client):
    def __init__(
        self, account: ConsoleAccount, operator: OperatorClient, person: ConsoleUser, hold_policy: bool
    ) -> None:
        super().__init__("default")
        reviews = Reviews(account, person)
        self._cluster = cluster = ReviewedCluster(account.cluster, reviews, hold_policy)
        self._api = ReviewedOperator(cluster, operator, reviews)

    def log_tails(self, run: RunRef, lines: int = 200) -> dict[str, str]:
        """Through the operator, since the console has no rights on pods."""
        return self._call_run(LiveLogs, run, "/logs/live").steps
