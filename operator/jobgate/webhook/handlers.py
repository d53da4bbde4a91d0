"""The webhook's HTTP handlers. They need no token, so they change nothing and return nothing of what they read."""

import asyncio
import json
from base64 import b64encode
from collections.abc import Callable

from aiohttp import web
from cachetools import TTLCache
from pydantic import ValidationError

from jobgate.connection.replies import decode
from jobgate.core.executors.existing import mutation
from jobgate.core.executors.existing.probe import PROBE_ANSWER, is_probe
from jobgate.core.model.workloads import Owner, owner_of
from jobgate.core.ports import Cluster, Refused, Unavailable
from jobgate.resources import kinds
from jobgate.resources.base import Json, Model, Name, ObjectName, RunId
from jobgate.resources.keys import ObjectKey
from jobgate.webhook.selections import Selections

RESULTS = ("gated", "unchanged", "refused", "probe")
KNOWN_PATH = "/known"
# Less than the configuration's timeoutSeconds, so that the pod's creator gets the cause and not only a timeout.
_DECIDE_SECONDS = 7
# The API server accepts objects of 3 MiB, and JSON is larger than protobuf.
_MAX_REVIEW_BYTES = 16 * 1024 * 1024
# The rest of the connections to the API server stay free for the controller.
_READS_AT_ONCE = 20


class DefinitionVersion(Model):
    """What the leader asks each replica about."""

    namespace: Name
    name: ObjectName
    uid: RunId
    generation: int


class _CannotTell(Exception):
    pass


class WebhookHandlers:
    def __init__(self, cluster: Cluster, selections: Selections, name: str, count: Callable[[str], None]) -> None:
        """`name` is the configuration's, and `count` gets one of RESULTS for each review."""
        self._cluster, self._selections, self._name, self._count = cluster, selections, name, count
        self._cron_jobs: TTLCache[tuple[str, Owner], str] = TTLCache(maxsize=4096, ttl=60)
        self._reads = asyncio.Semaphore(_READS_AT_ONCE)

    def app(self) -> web.Application:
        app = web.Application(client_max_size=_MAX_REVIEW_BYTES)
        app.add_routes([web.post("/pods", self._review), web.post(KNOWN_PATH, self._known)])
        return app

    async def _review(self, http: web.Request) -> web.Response:
        try:
            request = decode(await http.read())["request"]
            uid = request["uid"]
            result, response = await self._answer(request)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise web.HTTPBadRequest(text="the body is not an AdmissionReview of a pod\n") from None
        self._count(result)
        return review_reply(uid, response)

    async def _answer(self, request: Json) -> tuple[str, Json]:
        if (request["operation"], request["kind"]["kind"]) != ("CREATE", "Pod"):
            return "unchanged", {"allowed": True}
        if is_probe(request, self._name):
            return "probe", _denial(400, PROBE_ANSWER)
        pod = request["object"]
        try:
            selected = await self._is_selected(request["namespace"], pod)
        except _CannotTell as cause:
            return "refused", _denial(503, f"jobgate cannot tell whether this pod must wait, because {cause}")
        if not selected or not (patch := mutation.gate_patch(pod)):
            return "unchanged", {"allowed": True}
        encoded = b64encode(json.dumps(patch).encode()).decode()
        return "gated", {"allowed": True, "patchType": "JSONPatch", "patch": encoded}

    async def _is_selected(self, namespace: str, pod: Json) -> bool:
        try:
            async with asyncio.timeout(_DECIDE_SECONDS):
                selections = await self._selections.of(namespace)
                job = mutation.job_to_read(pod, selections)
                cron_job = await self._cron_job_of(namespace, job) if job else None
        except TimeoutError:
            if not self._selections.is_listed:
                raise _CannotTell("it has not listed the JobDefinitions yet. Try again") from None
            raise _CannotTell("it could not read the pod's Job in time. Try again") from None
        return mutation.is_selected(pod, selections, cron_job)

    async def _cron_job_of(self, namespace: str, job: Owner) -> str | None:
        if (name := self._cron_jobs.get((namespace, job))) is None:
            try:
                async with self._reads:
                    raw = await self._cluster.get(kinds.BATCH_JOB, namespace, job.name)
            except (Refused, Unavailable) as error:
                raise _CannotTell(f"it cannot read Job {job.name}: {error}") from None
            # The pod could run until the garbage collector finds it.
            if raw is None or raw["metadata"]["uid"] != job.uid:
                raise _CannotTell(f"its owner, Job {job.name}, no longer exists")
            name = self._cron_jobs[namespace, job] = _cron_job_name(raw)
        return name or None

    def note_job(self, raw: Json) -> None:
        meta = raw["metadata"]
        self._cron_jobs[meta["namespace"], Owner(meta["name"], meta["uid"])] = _cron_job_name(raw)

    async def _known(self, http: web.Request) -> web.Response:
        try:
            asked = DefinitionVersion.model_validate_json(await http.read())
        except ValidationError:
            raise web.HTTPBadRequest(text="the body needs namespace, name, uid and generation\n") from None
        key = ObjectKey.of(asked.namespace, asked.name)
        if not self._selections.knows(key, asked.uid, asked.generation):
            try:
                async with self._reads:
                    await self._selections.refresh(key)
            except (Refused, Unavailable):
                raise web.HTTPServiceUnavailable(text="this replica cannot read the JobDefinition\n") from None
        return web.json_response(self._selections.knows(key, asked.uid, asked.generation))


def review_reply(uid: str, response: Json) -> web.Response:
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response | {"uid": uid}}
    return web.json_response(review)


def _cron_job_name(job: Json) -> str:
    owner = owner_of(job, kinds.CRON_JOB)
    return owner.name if owner else ""


def _denial(code: int, message: str) -> Json:
    return {"allowed": False, "status": {"code": code, "message": message}}
