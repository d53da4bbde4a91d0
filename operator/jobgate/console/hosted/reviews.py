"""Asks Kubernetes what one person may do, and in which namespaces."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from cachetools import TTLCache, cached

from jobgate.client.cluster import ClusterClient
from jobgate.client.errors import AccessDenied
from jobgate.console.hosted.rights import Right
from jobgate.protocol.people import ConsoleUser
from jobgate.resources import kinds, names

# How long a right to read can still work after it was taken away.
_ALLOWED_SECONDS = 10
# How long a list can still leave out a namespace after the person got the right to read it.
_DENIED_SECONDS = 30
_NAMESPACES_SECONDS = 10
_READING = ("get", "list", "watch")
_SIGNS_OF_USE = (kinds.JOB_DEFINITION, kinds.CONSTRAINT, kinds.POLICY, kinds.JOB_HOLD, kinds.JOB_WORKER)


class ConsoleAccount:
    """The console's own connection to Kubernetes, which all people share. It keeps nothing that a page shows."""

    def __init__(self, cluster: ClusterClient, served: Sequence[str]) -> None:
        self.cluster, self.served = cluster, served
        self.threads = ThreadPoolExecutor(16)
        self.namespaces = cached(TTLCache(1, _NAMESPACES_SECONDS), condition=threading.Condition())(self._namespaces)

    def _namespaces(self) -> list[str]:
        """Those that use jobgate. The account may not list the Namespaces themselves."""
        objects = (each for kind in _SIGNS_OF_USE for each in self.cluster.each(kind, None, metadata_only=True))
        return sorted(self.served or {each["metadata"]["namespace"] for each in objects})


class Reviews:
    def __init__(self, account: ConsoleAccount, person: ConsoleUser) -> None:
        self._account, self.person = account, person
        self._allowed: TTLCache[Right, bool] = TTLCache(20_000, _ALLOWED_SECONDS)
        self._denied: TTLCache[Right, bool] = TTLCache(20_000, _DENIED_SECONDS)
        self._lock = threading.Lock()

    def require(self, right: Right) -> None:
        served = self._account.served
        if served and right.namespace and right.namespace not in served:
            raise AccessDenied(f"this console does not serve namespace {right.namespace}")
        if not self._allows(right):
            raise AccessDenied(f"{self.person.name} may not {right}")

    def namespaces_with(self, right: Right) -> list[str] | None:
        """Where the person has the right. None means everywhere, so that one request can read it all."""
        if not self._account.served and self._includes(right):
            return None
        namespaces = self._account.namespaces()
        answers = self._account.threads.map(self._includes, [replace(right, namespace=each) for each in namespaces])
        if allowed := [each for each, answer in zip(namespaces, answers, strict=True) if answer]:
            return allowed
        what = f"{right.verb} {right.resource}.{names.GROUP}"
        raise AccessDenied(f"{self.person.name} may not {what} in any namespace that uses jobgate")

    def _includes(self, right: Right) -> bool:
        """Only lists remember a denial. Otherwise each live update would ask again about every namespace."""
        with self._lock:
            if right in self._denied:
                return False
        return self._allows(right)

    def _allows(self, right: Right) -> bool:
        with self._lock:
            if right.verb in _READING and right in self._allowed:
                return True
        user = self.person.user_info
        attributes = {"group": names.GROUP, "version": names.API_VERSION.partition("/")[2], **vars(right)}
        spec = {"user": user["username"], "groups": user["groups"], "resourceAttributes": attributes}
        review = self._account.cluster.call(
            "POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec}
        )
        allowed = review["status"]["allowed"] is True
        with self._lock:
            (self._denied if allowed else self._allowed).pop(right, None)
            (self._allowed if allowed else self._denied)[right] = True
        return allowed
