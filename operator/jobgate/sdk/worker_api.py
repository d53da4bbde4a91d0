"""The calls that a worker makes, and their paths in the operator's HTTP API."""

from typing import Protocol

from jobgate.client.operator_client import OperatorClient
from jobgate.protocol.messages import Publication, Published
from jobgate.protocol.workers import Assignments, Claim, Instructions, Registered, Registration, Reports


class WorkerApi(Protocol):
    """Each call raises a JobError if it gets no answer, or is refused."""

    async def register(self, registration: Registration) -> Registered: ...

    async def claim(self, claim: Claim) -> Assignments: ...

    async def report(self, reports: Reports) -> Instructions: ...

    async def publish(self, topic: str, publication: Publication) -> Published: ...


class HttpWorkerApi:
    def __init__(self, client: OperatorClient, namespace: str) -> None:
        self.client, self.namespace = client, namespace
        self._post, self._base = client.post_async, f"/v1/namespaces/{namespace}"

    async def register(self, registration: Registration) -> Registered:
        return await self._post(Registered, f"{self._base}/registrations", registration)

    async def claim(self, claim: Claim) -> Assignments:
        return await self._post(Assignments, f"{self._base}/claims", claim, claim.wait_seconds)

    async def report(self, reports: Reports) -> Instructions:
        return await self._post(Instructions, f"{self._base}/claims/reports", reports)

    async def publish(self, topic: str, publication: Publication) -> Published:
        return await self._post(Published, f"{self._base}/topics/{topic}/messages", publication)
