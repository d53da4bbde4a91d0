"""The validating webhook, which refuses a definition, a constraint or a policy that would be Invalid."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web

from jobgate.connection.replies import decode
from jobgate.core.ports import Refused, Unavailable
from jobgate.kube.api import KubeApi
from jobgate.tools.validate.pod_schema import OPENAPI_PATH, PodSchema
from jobgate.tools.validate.review import Result, review
from jobgate.webhook.handlers import review_reply

log = logging.getLogger(__name__)

VALIDATE_PATH = "/validate"
_SCHEMA_SECONDS = 600
_RETRY_SECONDS = 30


class Validator:
    def __init__(self, api: KubeApi, count: Callable[[Result], None]) -> None:
        self._api, self._count = api, count
        # The bundled schema is not used here, since it would refuse the fields of a later Kubernetes.
        self._pod_schema: PodSchema | None = None
        # A large object must not delay the event loop, which also answers for pods.
        self._threads = ThreadPoolExecutor(2, "validator")

    async def run(self) -> None:
        """Reads the cluster's schema of a pod again and again, since an upgrade of the cluster changes it."""
        while True:
            try:
                self._pod_schema = PodSchema.read(await self._api.call("GET", OPENAPI_PATH))
                await asyncio.sleep(_SCHEMA_SECONDS)
            except (Refused, Unavailable, ValueError) as error:
                log.warning("the webhook cannot read the cluster's schema of a pod: %s", error)
                await asyncio.sleep(_RETRY_SECONDS)

    async def answer(self, http: web.Request) -> web.Response:
        try:
            request = decode(await http.read())["request"]
            uid, loop = request["uid"], asyncio.get_running_loop()
            result, response = await loop.run_in_executor(self._threads, review, request, self._pod_schema)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise web.HTTPBadRequest(text="the body is not an AdmissionReview of one of jobgate's objects\n") from None
        self._count(result)
        return review_reply(uid, response)
