"""Works out the jobs' statuses from a file. The Scheduler has its own only in memory, and may not be running."""

from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from jobgate.core import status
from jobgate.core.model.cursors import Cursors
from jobgate.core.model.objects import JobDefinition
from jobgate.core.model.records import Run, RunQuery
from jobgate.core.run import damage
from jobgate.core.scheduling.rules import Rules
from jobgate.core.triggers import events, messages
from jobgate.local.cluster import NAMESPACE, LocalCluster
from jobgate.resources import kinds
from jobgate.resources.definition import JobStatus
from jobgate.resources.run import RESULTS, Phase
from jobgate.resources.triggers import EventsStatus, MessagesStatus
from jobgate.store.sqlite import SqliteStore


async def read_jobs(store: SqliteStore, *, running: bool) -> list[JobDefinition]:
    """The jobs of the Scheduler that started last. `running` says whether it still runs."""
    jobs, now = await _definitions(store), datetime.now(UTC)
    rules, active = Rules({job.meta.key: job for job in jobs}, [], []), await store.active_runs()
    found = []
    for job in sorted(jobs, key=lambda job: job.key):
        own = [run for run in active if run.job_key == job.key]
        query = RunQuery(namespace=NAMESPACE, job=job.meta.name)
        recent = await store.find_runs(query.but(phases=RESULTS, limit=10))
        successes = await store.find_runs(query.but(phases=(Phase.SUCCEEDED,), limit=1))
        cursors = next(iter(await store.cursors(job.key)), Cursors(job=job.key))
        view = status.with_results(status.job_status(job, None, own, rules, now), recent, next(iter(successes), None))
        if running:
            view = _with_pause(view, job, recent)
        view = status.with_trigger(await _with_backlog(view, job, store), job, cursors, now)
        view = damage.in_status(view, job, cursors.damage, [run for run in own if run.damage], now)
        found.append(replace(job, status=view.to_json()))
    return found


async def _definitions(store: SqliteStore) -> list[JobDefinition]:
    # An older Scheduler saved no jobs, and what is saved may be damaged. Records have their definitions too.
    with suppress(LookupError, TypeError, ValueError, AttributeError):
        if saved := await store.jobs():
            return list(map(JobDefinition.read, saved))
    cluster = LocalCluster()
    for key in await store.job_keys(NAMESPACE):
        records = await store.find_runs(RunQuery(namespace=NAMESPACE, job=key.name))
        if run := next((each for each in records if each.definition and not each.hold), None):
            metadata = {"name": run.job, "labels": run.labels}
            await cluster.create(kinds.JOB_DEFINITION, {"metadata": metadata, "spec": run.spec.to_json()})
    return (await cluster.list_all(kinds.JOB_DEFINITION, JobDefinition.read))[0]


def _with_pause(view: JobStatus, job: JobDefinition, recent: list[Run]) -> JobStatus:
    if any(run.paused_job and run.sorted_at >= job.meta.created_at for run in recent):
        return view.but(state="Suspended", message="it keeps failing, and is paused until the program is restarted")
    return view


async def _with_backlog(view: JobStatus, job: JobDefinition, store: SqliteStore) -> JobStatus:
    if topic := messages.topic_of(job):
        return view.but(messages=MessagesStatus(backlog=await store.backlog(NAMESPACE, topic.name)))
    if job.events:
        return view.but(events=EventsStatus(backlog=await store.backlog(NAMESPACE, events.topic_name(job.meta.name))))
    return view
