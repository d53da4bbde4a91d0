"""Endpoints for workers and for remote jobs' adapters."""

from jobgate.controller.services.registration import register
from jobgate.controller.services.workers import WorkerAccount, WorkerService
from jobgate.core.model.records import key_of
from jobgate.protocol.remote import AdapterInstructions, AdapterReport
from jobgate.protocol.runs import Justification
from jobgate.protocol.workers import (
    Assignments,
    Claim,
    Instructions,
    Registered,
    Registration,
    Reports,
    WorkerBody,
    Workers,
    WorkerUpdate,
)
from jobgate.server.routing import IN_NAMESPACE, Call, Routes

routes = Routes()


def _desk(call: Call) -> WorkerService:
    return WorkerService(call.state, call.namespace)


def _credentials(call: Call) -> WorkerAccount:
    if call.caller.pod is None:
        return WorkerAccount(call.caller.name)
    namespace, name, uid = call.caller.pod
    return WorkerAccount(call.caller.name, key_of(namespace, name), uid)


@routes.add("POST", f"{IN_NAMESPACE}/registrations", right=("create", "claims"), leader=True)
async def register_jobs(call: Call, registration: Registration) -> Registered:
    """Creates a worker's JobDefinitions where they are missing, if it may create `registrations` too."""
    may_create = await call.may("create", "registrations", call.namespace)
    return await register(call.state, call.namespace, registration, may_create)


@routes.add("POST", f"{IN_NAMESPACE}/claims", right=("create", "claims"), leader=True)
async def claim_runs(call: Call, claim: Claim) -> Assignments:
    """Waits until runs are granted to the worker, or the time is up."""
    return await _desk(call).claim(claim, _credentials(call))


@routes.add("POST", f"{IN_NAMESPACE}/claims/reports", right=("create", "claims"), leader=True)
async def report_runs(call: Call, reports: Reports) -> Instructions:
    """A worker's heartbeat, with news of all its runs."""
    return await _desk(call).report(reports, _credentials(call))


@routes.add("GET", f"{IN_NAMESPACE}/workers", "/v1/workers", right=("list", "workers"), leader=True)
async def list_workers(call: Call) -> Workers:
    """The workers heard from in the last ten minutes, and any that may still be running something."""
    return Workers(workers=_desk(call).workers())


@routes.add("POST", f"{IN_NAMESPACE}/workers/{{worker}}", right=("update", "workers"), leader=True)
async def switch_worker(call: Call, switch: WorkerUpdate) -> WorkerBody:
    """Disables or enables one worker process. A disabled one finishes what it has."""
    return await _desk(call).switch(call.path["worker"], switch.disabled)


@routes.add("POST", f"{IN_NAMESPACE}/workers/{{worker}}/release", right=("update", "workers"), leader=True)
async def release_worker(call: Call, body: Justification) -> WorkerBody:
    """Frees all that a worker with no evidence holds. It answers with the worker as it was before."""
    return await _desk(call).release(call.path["worker"], body.reason)


@routes.add("POST", "/v1/remote", right=None, leader=True)
async def hear_adapter(call: Call, news: AdapterReport) -> AdapterInstructions:
    """For the adapter pod of a remote job only."""
    return await call.desk.hear_adapter(call.own_pod(), news)
