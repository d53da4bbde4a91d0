"""Endpoints for workers and for remote jobs' adapters."""

from jobgate.controller.services.registration import register
from jobgate.controller.services.workers import WorkerAccount
from jobgate.protocol import workers
from jobgate.protocol.remote import AdapterInstructions, AdapterReport
from jobgate.protocol.runs import Justification
from jobgate.resources.keys import ObjectKey
from jobgate.server.routing import IN_NAMESPACE, Call, Routes

routes = Routes()


def _account(call: Call) -> WorkerAccount:
    return WorkerAccount(call.caller.name, *(call.own_pod() if call.caller.pod else ()))


def _worker_key(call: Call) -> ObjectKey:
    return ObjectKey.of(call.namespace, call.path["worker"])


@routes.add("POST", f"{IN_NAMESPACE}/registrations", right=("create", "claims"), leader=True)
async def register_jobs(call: Call, registration: workers.Registration) -> workers.Registered:
    """Creates the worker's missing JobDefinitions, if the caller also has the right to create `registrations`."""
    may_create = await call.may("create", "registrations", call.namespace)
    call.manager.semaphore.require_ready()
    return await register(call.manager.cache.jobs, call.namespace, registration, may_create)


@routes.add("POST", f"{IN_NAMESPACE}/claims", right=("create", "claims"), leader=True)
async def claim_runs(call: Call, claim: workers.Claim) -> workers.Assignments:
    """Waits until runs are granted to the worker, or until `waitSeconds` have passed."""
    return await call.manager.worker_service.claim(call.namespace, claim, _account(call))


@routes.add("POST", f"{IN_NAMESPACE}/claims/reports", right=("create", "claims"), leader=True)
async def report_runs(call: Call, reports: workers.Reports) -> workers.Instructions:
    """Accepts a worker's heartbeat, which has the state of all its runs."""
    return await call.manager.worker_service.report(call.namespace, reports, _account(call))


@routes.add("GET", f"{IN_NAMESPACE}/workers", "/v1/workers", right=("list", "workers"), leader=True)
async def list_workers(call: Call) -> workers.Workers:
    """Lists the workers that made contact in the last ten minutes, and all that may still be running something."""
    return workers.Workers(workers=call.manager.worker_service.list_workers(call.namespace))


@routes.add("POST", f"{IN_NAMESPACE}/workers/{{worker}}", right=("update", "workers"), leader=True)
async def switch_worker(call: Call, update: workers.WorkerUpdate) -> workers.WorkerBody:
    """Disables or enables one worker process. A disabled worker finishes its runs, and gets no new ones."""
    by = await call.person(update)
    return await call.manager.worker_service.set_disabled(_worker_key(call), update.disabled, by, update.reason)


@routes.add("POST", f"{IN_NAMESPACE}/workers/{{worker}}/release", right=("update", "workers"), leader=True)
async def release_worker(call: Call, body: Justification) -> workers.WorkerBody:
    """Frees all holds of a worker that has no evidence. Returns the worker as it was before the release."""
    return await call.manager.worker_service.release(_worker_key(call), await call.person(body), body.reason)


@routes.add("POST", "/v1/remote", right=None, leader=True)
async def hear_adapter(call: Call, report: AdapterReport) -> AdapterInstructions:
    """Accepts a report from the adapter pod of a remote job. No other caller may use it."""
    return await call.manager.adapter_service.report(*call.own_pod(), report)
