"""Endpoints for records, reports and explanations."""

import asyncio
import heapq
from functools import partial
from typing import Annotated

from pydantic import Field

from jobgate.controller.triggers.outbox import read_chain
from jobgate.core.model.bodies import body_of
from jobgate.core.model.records import Run, RunQuery
from jobgate.core.scheduling.queue import place_in_line
from jobgate.core.triggers import chains
from jobgate.protocol import paging
from jobgate.protocol.activity import ActionRequest
from jobgate.protocol.base import Input
from jobgate.protocol.records import RunBody
from jobgate.protocol.reports import ReportReply, Update
from jobgate.protocol.runs import AttemptLog, Chain, Explanation, Holds, Justification, Logs, Queue, RunPage
from jobgate.resources.base import NAME_PATTERN, Instant
from jobgate.resources.keys import JobKey
from jobgate.resources.names import HOLD_PREFIX
from jobgate.resources.run import RESULTS, KeyValue, Phase
from jobgate.resources.schemas import Matches
from jobgate.resources.selector import Selector, parse_selector
from jobgate.server.routing import IN_NAMESPACE, ApiError, Call, Routes

routes = Routes()

RUN = f"{IN_NAMESPACE}/runs/{{run}}"
Limit = Annotated[int, Field(ge=1, le=500)]
_JOB_HINT = f"must be a job's name, such as backup, or {HOLD_PREFIX} and a name for the records of JobHolds"
RecordJob = Annotated[str, Field(max_length=258), Matches(f"^({HOLD_PREFIX})?{NAME_PATTERN}$", _JOB_HINT)]


class Search(Input):
    job: RecordJob | None = None
    key: KeyValue | None = None
    """A value of the job's concurrencyKey, or the key of a JobHold."""
    selector: str | None = None
    """A label selector in kubectl's syntax. A record has its job's labels and its JobRun's, which override those."""
    phase: list[Phase] = []
    """May be repeated. All phases if left out."""
    since: Instant | None = None
    until: Instant | None = None
    limit: Limit = 50
    page: paging.Page | None = None


class Latest(Input):
    job: RecordJob | None = None
    successful: bool = False
    """Return the latest success instead of the latest result of any kind."""
    limit: Limit = 100
    page: Annotated[str, Field(max_length=127)] | None = None


class InQueue(Input):
    job: RecordJob | None = None
    key: KeyValue | None = None
    limit: Limit = 50


def _selector(text: str | None) -> Selector | None:
    try:
        return None if text is None else parse_selector(text)
    except ValueError as error:
        raise ApiError(400, f"selector: {error}") from None


async def find_run(call: Call) -> Run:
    wanted = call.path["run"]
    # A run in another namespace must get the same answer as a run that does not exist.
    found = [run for run in await call.store.runs([wanted]) if run.namespace == call.namespace]
    found = found or await call.store.find_runs(RunQuery(namespace=call.namespace, name=wanted, with_lines=True))
    if not found:
        raise ApiError(404, f"there is no run {wanted} in namespace {call.namespace}")
    return max(found, key=lambda run: (run.created_at, run.sequence))


@routes.add("GET", f"{IN_NAMESPACE}/runs", "/v1/runs", right=("list", "records"))
async def search_runs(call: Call, search: Search) -> RunPage:
    """Lists records, newest first. Finished runs are sorted by their end time, and others by their creation time."""
    query = RunQuery(
        namespace=call.namespace or None,
        job=search.job,
        key=search.key,
        selector=_selector(search.selector),
        phases=tuple(dict.fromkeys(search.phase or Phase)),
        since=search.since,
        until=search.until,
        before=paging.position(search.page),
        limit=search.limit + 1,
    )
    found = await call.store.find_runs(query)
    runs = found[: search.limit]
    more = paging.page_after(runs[-1].sorted_at, runs[-1].id) if len(found) > len(runs) else None
    return RunPage(runs=list(map(chains.brief, runs)), next=more)


@routes.add("GET", f"{IN_NAMESPACE}/latest", "/v1/latest", right=("list", "records"))
async def latest_runs(call: Call, wanted: Latest) -> RunPage:
    """Lists the latest finished run of each job, or its latest success. Rejected requests are left out."""
    if wanted.job and call.namespace:
        keys = [JobKey.of(call.namespace, wanted.job)]
    else:
        keys = await call.store.job_keys(call.namespace or None)
        keys = [key for key in keys if key > (wanted.page or "") and wanted.job in (None, key.name)]
    phases = (Phase.SUCCEEDED,) if wanted.successful else RESULTS
    queries = (RunQuery(namespace=key.namespace, job=key.name, phases=phases, limit=1) for key in keys[: wanted.limit])
    found = await asyncio.gather(*map(call.store.find_runs, queries))
    more = keys[wanted.limit - 1] if len(keys) > wanted.limit else None
    return RunPage(runs=[chains.brief(run) for runs in found for run in runs], next=more)


@routes.add("GET", f"{IN_NAMESPACE}/queue", "/v1/queue", right=("list", "records"), leader=True)
async def list_queue(call: Call, wanted: InQueue) -> Queue:
    """Lists the runs that wait, by priority and then by age."""
    call.manager.semaphore.require_ready()
    records = call.manager.records
    found = (
        run
        for run in (*records.active.values(), *records.damaged.values())
        if run.phase == Phase.QUEUED and call.namespace in ("", run.namespace)
        if wanted.job in (None, run.job) and wanted.key in (None, run.key)
    )
    return Queue(runs=list(map(chains.brief, heapq.nsmallest(wanted.limit, found, key=place_in_line))))


@routes.add("GET", RUN, right=("get", "records"))
async def get_run(call: Call) -> RunBody:
    """Returns one full record, by id or by name. If several records have that name, it returns the newest."""
    return body_of(RunBody, await find_run(call))


@routes.add("GET", f"{RUN}/chain", right=("list", "records"))
async def get_chain(call: Call) -> Chain:
    """Returns the runs of the run's chain, and whether the run and all that follow it have ended."""
    run = await find_run(call)
    runs = await read_chain(call.store, run.chain_key)
    return chains.view(run, runs)


@routes.add("GET", f"{RUN}/logs", right=("get", "records"))
async def get_logs(call: Call) -> Logs:
    """Returns what is saved of each attempt's log."""
    run = await find_run(call)
    tails = await call.store.logs(run.id)
    saved = [each for each in run.attempts if each.launch in tails]
    return Logs(logs=[AttemptLog(attempt=each.number, text=tails[each.launch]) for each in saved])


@routes.add("GET", f"{RUN}/why", right=("get", "records"), leader=True)
async def explain_run(call: Call) -> Explanation:
    """Explains why a run waits, and follows the runs that block it to the root cause."""
    return await call.manager.explanation_service.explain_run(await find_run(call), partial(call.may, "get", "records"))


@routes.add("GET", f"{IN_NAMESPACE}/jobs/{{job}}/why", right=("get", "records"), leader=True)
async def explain_job(call: Call) -> Explanation:
    """Explains why the job's next run waits, or why the job has no next run."""
    return await call.manager.explanation_service.explain_job(call.job_key, partial(call.may, "get", "records"))


@routes.add("POST", f"{RUN}/abort", right=("update", "records"), leader=True)
async def abort_run(call: Call, body: ActionRequest) -> RunBody:
    """Stops a run. If the run has a JobRun, setting `spec.abort` does the same."""
    run, by = await find_run(call), await call.person(body)
    return body_of(RunBody, await call.manager.run_service.abort(run.id, by, body.reason))


@routes.add("POST", f"{RUN}/release", right=("update", "records"), leader=True)
async def release_run(call: Call, body: Justification) -> RunBody:
    """Frees a hold that has no evidence, even if its JobRun is gone."""
    run, by = await find_run(call), await call.person(body)
    return body_of(RunBody, await call.manager.run_service.release(run.id, by, body.reason))


@routes.add("GET", f"{IN_NAMESPACE}/holds", "/v1/holds", right=("list", "records"), leader=True)
async def list_holds(call: Call) -> Holds:
    """Lists the current holds."""
    semaphore = call.manager.semaphore
    semaphore.require_ready()
    holds = [each for each in semaphore.holds() if call.namespace in ("", each.job.namespace)]
    return Holds(holds=[each.as_body() for each in holds if each.places])


@routes.add("POST", "/v1/report", right=None, leader=True)
async def report(call: Call, update: Update) -> ReportReply:
    """Accepts a report from a job's pod about its own run. Use the token in /jobgate/token."""
    run = await call.manager.run_service.run_of_pod(*call.own_pod())
    run = await call.manager.run_service.report(run.id, run.launch, update)
    return ReportReply(stop=run.phase != Phase.RUNNING and run.phase != Phase.STARTING)
