"""Authenticates and authorizes callers, with TokenReviews and SubjectAccessReviews."""

import hashlib
from dataclasses import dataclass, field

from cachetools import TTLCache

from jobgate.kube.api import KubeApi
from jobgate.kube.name_policy import NamePolicy
from jobgate.protocol.activity import Person
from jobgate.protocol.people import REPRESENT, split_credential
from jobgate.resources import names
from jobgate.resources.base import Json

_POD = "authentication.kubernetes.io/pod-"
# How long a revoked token or right can still work.
_CACHE_SECONDS = 10


@dataclass(frozen=True)
class Caller:
    digest: str
    user: Json
    token: str = field(repr=False)
    through: "Caller | None" = None
    """If the caller is a person, the account of the hosted console. Both must then have a right."""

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
    def __init__(self, api: KubeApi, name_policy: NamePolicy) -> None:
        self._api, self._name_policy = api, name_policy
        self._callers: TTLCache[str, Caller] = TTLCache(10_000, _CACHE_SECONDS)
        self._granted: TTLCache[tuple[str, str, str, str], bool] = TTLCache(10_000, _CACHE_SECONDS)

    async def identify(self, credential: str) -> Caller | None:
        digest = hashlib.sha256(credential.encode(errors="replace")).hexdigest()
        if caller := self._callers.get(digest):
            return caller
        try:
            token, person = split_credential(credential)
        except ValueError:
            return None
        if person:
            account = await self.identify(token)
            if account is None or not await self.allows(account, *REPRESENT, ""):
                return None
            caller = self._callers[digest] = Caller(digest, person.user_info, token, account)
            return caller
        if (user := await self._review_token(token, names.TOKEN_AUDIENCE)) is None:
            return None
        caller = self._callers[digest] = Caller(digest, user, token)
        return caller

    async def person(self, caller: Caller, name: str | None, namespace: str) -> Person:
        """`name` is who the caller says that it acts for. Many people may share the caller's account."""
        if caller.through:
            verified = await self.allows(caller.through, "attest", "activity", namespace)
            return Person(name=caller.name, verified=verified, via=caller.through.name)
        if name is None or name == caller.name:
            return Person(name=caller.name, verified=True)
        # The name policy lets nobody else ask for a token with this audience.
        in_token = self._name_policy.since() and await self._review_token(
            caller.token, names.USER_AUDIENCE_PREFIX + name
        )
        verified = bool(in_token) or await self.allows(caller, "attest", "activity", namespace)
        return Person(name=name, verified=verified, via=caller.name)

    async def _review_token(self, token: str, audience: str) -> Json | None:
        """The token's user, if the token is valid for the audience."""
        review = {"spec": {"token": token, "audiences": [audience]}}
        status = (await self._api.call("POST", "/apis/authentication.k8s.io/v1/tokenreviews", review))["status"]
        return status["user"] if status.get("authenticated") and audience in status.get("audiences", []) else None

    async def allows(self, caller: Caller, verb: str, resource: str, namespace: str) -> bool:
        """An empty namespace means all of them. A denial is not cached, so that a new right works at once."""
        key = (caller.digest, verb, resource, namespace)
        if key in self._granted:
            return True
        if caller.through and not await self.allows(caller.through, verb, resource, namespace):
            return False
        if allowed := await self._review_access(
            caller, group=names.GROUP, resource=resource, verb=verb, namespace=namespace
        ):
            self._granted[key] = True
        return allowed

    async def allows_pod_log(self, caller: Caller, namespace: str, pod: str) -> bool:
        """For a person, this asks only about the person, since the hosted console has no rights on pods."""
        return await self._review_access(
            caller, resource="pods", subresource="log", verb="get", namespace=namespace, name=pod
        )

    async def _review_access(self, caller: Caller, **attributes: str) -> bool:
        spec: Json = {
            "user": caller.name,
            **{key: value for key, value in caller.user.items() if key != "username"},
            "resourceAttributes": attributes,
        }
        review = await self._api.call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})
        return bool(review["status"]["allowed"])
