"""A worker's and a job pod's line to the operator."""

from typing import Protocol, Self, TypeVar

import aiohttp
from pydantic import ValidationError

from jobgate.client.errors import Unreachable, error_for_status
from jobgate.client.trust import read_token, tls_context
from jobgate.protocol.base import Problem
from jobgate.protocol.messages import Publication, Published
from jobgate.protocol.workers import Assignments, Claim, Instructions, Registered, Registration, Reports
from jobgate.resources import names
from jobgate.resources.base import Model, describe_errors
from jobgate.sdk.settings import Endpoint

M = TypeVar("M", bound=Model)

# Well below the 30 s after which a worker counts as silent, which a connection to a dead operator must not use up.
_ANSWER_SECONDS = 10


class WorkerApi(Protocol):
    """Each call raises a JobError if it gets no answer, or is refused."""

    async def register(self, registration: Registration) -> Registered: ...

    async def claim(self, claim: Claim) -> Assignments: ...

    async def report(self, reports: Reports) -> Instructions: ...

    async def publish(self, topic: str, publication: Publication) -> Published: ...


class Connection:
    """It follows no redirect and uses no proxy from the environment, since either would see the token."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        trust = tls_context(endpoint.ca_file) if endpoint.ca_file else True
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=trust, limit=0))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def post(self, result: type[M], path: str, body: Model, wait_seconds: float = 0) -> M:
        url, token = self._endpoint.url, read_token(self._endpoint.token_file)
        try:
            async with self._session.post(
                url.rstrip("/") + path,
                data=body.model_dump_json(exclude_defaults=True).encode(),
                headers={names.TOKEN_HEADER: token, "Content-Type": "application/json"},
                timeout=aiohttp.ClientTimeout(total=_ANSWER_SECONDS + wait_seconds, sock_connect=2),
                allow_redirects=False,
            ) as reply:
                content = await reply.read()
        except (aiohttp.ClientError, OSError) as error:
            raise Unreachable(f"cannot reach the operator at {url}: {str(error) or type(error).__name__}") from None
        try:
            if reply.status == 200:
                return result.model_validate_json(content)
            problem = Problem.model_validate_json(content)
        except ValidationError as error:
            cause = describe_errors(error) if reply.status == 200 else f"HTTP {reply.status}"
            raise Unreachable(f"what answers at {url} is no operator, or another version ({cause})") from None
        raise error_for_status(reply.status, problem.error)


class HttpWorkerApi:
    def __init__(self, connection: Connection, namespace: str) -> None:
        self._post, self._base = connection.post, f"/v1/namespaces/{namespace}"

    async def register(self, registration: Registration) -> Registered:
        return await self._post(Registered, f"{self._base}/registrations", registration)

    async def claim(self, claim: Claim) -> Assignments:
        return await self._post(Assignments, f"{self._base}/claims", claim, claim.wait_seconds)

    async def report(self, reports: Reports) -> Instructions:
        return await self._post(Instructions, f"{self._base}/claims/reports", reports)

    async def publish(self, topic: str, publication: Publication) -> Published:
        return await self._post(Published, f"{self._base}/topics/{topic}/messages", publication)
