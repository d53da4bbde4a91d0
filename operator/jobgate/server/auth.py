"""Authenticates and authorizes callers, with TokenReviews and SubjectAccessReviews."""

import hashlib
from dataclasses import dataclass

from cachetools import TTLCache

from jobgate.kube.api import KubeApi
from jobgate.resources import names
from jobgate.resources.base import Json

_POD = "authentication.kubernetes.io/pod-"
# How long a revoked token or right can still work.
_CACHE_SECONDS = 10


@dataclass(frozen=True)
class Caller:
    digest: str
    user: Json

    @property
    def name(self) -> str:
        return str(self.user["username"])

    @property
    def pod(self) -> tuple[str, str, str] | None:
        """The namespace, name and UID of the pod that the token is bound to."""
        extra = self.user.get("extra", {})
        if f"{_POD}uid" not in extra or not self.name.startswith("system:serviceaccount:"):
            return None
        return self.name.split(":")[2], extra[f"{_POD}name"][0], extra[f"{_POD}uid"][0]


class Auth:
    def __init__(self, api: KubeApi) -> None:
        self._api = api
        self._callers: TTLCache[str, Caller] = TTLCache(10_000, _CACHE_SECONDS)
        self._granted: TTLCache[tuple[str, str, str, str], bool] = TTLCache(10_000, _CACHE_SECONDS)

    async def identify(self, token: str) -> Caller | None:
        digest = hashlib.sha256(token.encode(errors="replace")).hexdigest()
        if caller := self._callers.get(digest):
            return caller
        review = {"spec": {"token": token, "audiences": [names.TOKEN_AUDIENCE]}}
        status = (await self._api.call("POST", "/apis/authentication.k8s.io/v1/tokenreviews", review))["status"]
        if not status.get("authenticated") or names.TOKEN_AUDIENCE not in status.get("audiences", []):
            return None
        caller = self._callers[digest] = Caller(digest, status["user"])
        return caller

    async def allows(self, caller: Caller, verb: str, resource: str, namespace: str) -> bool:
        """An empty namespace means all of them. A denial is not cached, so that a new right works at once."""
        key = (caller.digest, verb, resource, namespace)
        if key in self._granted:
            return True
        spec: Json = {
            "user": caller.name,
            **{field: value for field, value in caller.user.items() if field != "username"},
            "resourceAttributes": {"group": names.GROUP, "resource": resource, "verb": verb, "namespace": namespace},
        }
        review = await self._api.call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})
        if review["status"]["allowed"]:
            self._granted[key] = True
        return bool(review["status"]["allowed"])
