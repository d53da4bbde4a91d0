"""Endpoints for workers and for remote jobs' adapters."""

from jobgate.controller.services.registration import register
from jobgate.controller.services.workers import WorkerAccount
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
from jobgate.resources.keys import ObjectKey
from jobgate.server.routing import IN_NAMESPACE, Call, Routes

routes = Routes()


def _account(call: Call) -> WorkerAccount:
    return WorkerAccount(call.caller.name, *(call.own_pod() if call.caller.pod else ()))


def _worker_key(call: Call) -> ObjectKey:
    return ObjectKey.of(call.namespace, call.path["worker"])


@routes.add("POST", f"{IN_NAMESPACE}/registrations", right=("create", "claims"), leader=True)
async def register_jobs(call: Call, registration: Registration) -> Registered:
    """Creates a worker's JobDefinitions where they are missing, if it may create `registrations` too."""
    may_create = await call.may("create", "registrations", call.namespace)
    call.manager.semaphore.require_ready()
    return await register(call.manager.cache.jobs, call.namespace, registration, may_create)


@routes.add("POST", f"{IN_NAMESPACE}/claims", right=("create", "claims"), leader=True)
async def claim_runs(call: Call, claim: Claim) -> Assignments:
    """Waits until runs are granted to the worker, or the time is up."""
    return await call.manager.worker_service.claim(call.namespace, claim, _account(call))


@routes.add("POST", f"{IN_NAMESPACE}/claims/reports", right=("create", "claims"), leader=True)
async def report_runs(call: Call, reports: Reports) -> Instructions:
    """A worker's heartbeat, with news of all its runs."""
    return await call.manager.worker_service.report(call.namespace, reports, _account(call))


@routes.add("GET", f"{IN_NAMESPACE}/workers", "/v1/workers", right=("list", "workers"), leader=True)
async def list_workers(call: Call) -> Workers:
    """The workers heard from in the last ten minutes, and any that may still be running something."""
    return Workers(workers=call.manager.worker_service.list_workers(call.namespace))


@routes.add("POST", f"{IN_NAMESPACE}/workers/{{worker}}", right=("update", "workers"), leader=True)
async def switch_worker(call: Call, update: WorkerUpdate) -> WorkerBody:
    """Disables or enables one worker process. A disabled one finishes what it has."""
    return await call.manager.worker_service.set_disabled(_worker_key(call), update.disabled)


@routes.add("POST", f"{IN_NAMESPACE}/workers/{{worker}}/release", right=("update", "workers"), leader=True)
async def release_worker(call: Call, body: Justification) -> WorkerBody:
    """Frees all that a worker with no evidence holds. It answers with the worker as it was before."""
    return await call.manager.worker_service.release(_worker_key(call), body.reason)


@routes.add("POST", "/v1/remote", right=None, leader=True)
async def hear_adapter(call: Call, report: AdapterReport) -> AdapterInstructions:
    """For the adapter pod of a remote job only."""
    return await call.manager.adapter_service.report(*call.own_pod(), report)
