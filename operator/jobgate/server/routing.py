"""How an endpoint is declared. The same declaration serves requests and describes them."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar, get_type_hints

from jobgate.controller.manager import Manager
from jobgate.core.ports import Store
from jobgate.kube.api import KubeApi
from jobgate.protocol.activity import ActionRequest, Person
from jobgate.resources.base import Model
from jobgate.resources.keys import JobKey, ObjectKey
from jobgate.server.auth import Auth, Caller
from jobgate.server.tls import Tls

IN_NAMESPACE = "/v1/namespaces/{namespace}"


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Backend(Protocol):
    store: Store
    api: KubeApi
    auth: Auth
    namespaces: list[str]
    """The namespaces that the operator serves. An empty list means all."""
    tls: Tls | None

    @property
    def manager(self) -> Manager | None:
        """None unless this replica leads."""

    @property
    def leader_address(self) -> str | None: ...

    @property
    def can_lead(self) -> bool:
        """False while this replica first reads the JobDefinitions."""


@dataclass(frozen=True)
class Call:
    backend: Backend
    caller: Caller
    path: dict[str, str]

    @property
    def namespace(self) -> str:
        return self.path.get("namespace", "")

    @property
    def job_key(self) -> JobKey:
        return JobKey.of(self.namespace, self.path["job"])

    @property
    def store(self) -> Store:
        return self.backend.store

    @property
    def manager(self) -> Manager:
        if self.backend.manager is None:
            raise ApiError(503, "this replica has just stopped leading")
        return self.backend.manager

    async def may(self, verb: str, resource: str, namespace: str) -> bool:
        return await self.backend.auth.allows(self.caller, verb, resource, namespace)

    async def person(self, request: ActionRequest) -> Person:
        return await self.backend.auth.person(self.caller, request.by, self.namespace)

    def own_pod(self) -> tuple[ObjectKey, str]:
        """The key and the UID of the pod that the caller's token is bound to."""
        if self.caller.pod is None:
            raise ApiError(403, "this request needs a token that is bound to a pod, such as /jobgate/token")
        namespace, name, uid = self.caller.pod
        return ObjectKey.of(namespace, name), uid


Handler = Callable[..., Awaitable[Model]]
H = TypeVar("H", bound=Handler)


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    handler: Handler
    right: tuple[str, str] | None
    """The verb and resource that the caller needs in the namespace. None if the handler does its own check."""
    leader: bool
    """The handler needs the controller, so a standby forwards the request to the leader."""
    input: type[Model] | None
    """Read from the query string of a GET, and otherwise from the body."""
    output: type[Model]


class Routes(list[Route]):
    def add(self, method: str, *paths: str, right: tuple[str, str] | None, leader: bool = False) -> Callable[[H], H]:
        def declare(handler: H) -> H:
            hints: dict[str, Any] = get_type_hints(handler)
            output = hints.pop("return")
            model = next((hint for hint in hints.values() if hint is not Call), None)
            self.extend(Route(method, path, handler, right, leader, model, output) for path in paths)
            return handler

        return declare
