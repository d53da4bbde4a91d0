"""What the command and the console show about jobs, runs and workers. Both derive it here, so that they agree.

Describe a new trigger in `trigger_summary` and `run_origin`, and a new executor in `executor_summary`.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from jobgate.client.views import JobView, PolicyView, RunView
from jobgate.client.words import counted, some_of
from jobgate.core.executors.freeing_holds import SILENCE
from jobgate.core.model import spans
from jobgate.core.model.objects import JobWorker
from jobgate.core.model.records import Run
from jobgate.core.run import damage
from jobgate.core.scheduling.policies import has_effect
from jobgate.core.triggers.slices import pending
from jobgate.protocol.base import TriggerName
from jobgate.protocol.runs import ChainLink
from jobgate.protocol.slices import Coverage
from jobgate.protocol.workers import WorkerBody
from jobgate.resources.base import Span, format_time
from jobgate.resources.definition import JobSpec
from jobgate.resources.keys import ObjectKey
from jobgate.resources.reasons import Reason
from jobgate.resources.run import Phase
from jobgate.resources.selector import selector_text
from jobgate.resources.triggers import Events, LateStatus, SlicesStatus

AnyRun = Run | RunView | ChainLink
# The operator writes a status a little after the event.
_OVERDUE_AFTER = timedelta(minutes=2)
_NAMED_PARENTS = 2
# Match only at the end. The host name comes earlier in the message, and a worker can choose any text for it.
_RELEASE_OF_WORKER = re.compile(r"jobgate release --worker [a-z0-9-]+ -n [a-z0-9-]+ --reason '\.\.\.'\Z")


def job_state(job: JobView) -> str:
    """Late takes the place of Idle. A job in any other state can be late too: see `lateness`."""
    state = job.status.state if job.status else Reason.UNSEEN
    return "Late" if state == "Idle" and lateness(job) else state


def lateness(job: JobView) -> LateStatus | None:
    return job.status.late if job.status else None


def not_enforced(job: JobView) -> str | None:
    """Why existing work that the job selects can start without waiting. The job's state does not show this."""
    conditions = job.status.conditions if job.status else []
    return next((each.message for each in conditions if each.reason == Reason.NOT_ENFORCED), None)


def overdue_since(job: JobView, now: datetime) -> datetime | None:
    """The time of a tick that is owed, or that no operator has noticed. A paused job is not expected to run."""
    schedule = job.status.schedule if job.status and job.status.state not in ("Suspended", "Invalid") else None
    due = (schedule.owed_since or schedule.next_time) if schedule else None
    return due if due and due < now - _OVERDUE_AFTER else None


class TriggerSummary(NamedTuple):
    facts: Mapping[str, datetime | int | str | None]
    """By title. A fact whose value is None is not shown."""
    progress: str | None = None
    """A few words for a list of jobs."""
    next_time: datetime | None = None
    schedule: str | None = None
    time_zone: str = "UTC"
    topic: str | None = None


def trigger_summary(job: JobView) -> TriggerSummary:
    """An invalid job has no spec, but its status still has the position of its schedule or slices."""
    spec, status = job.spec, job.status
    if status and (ticks := status.schedule):
        zone = spec.schedule.time_zone if spec and spec.schedule else "UTC"
        times = {"Next": ticks.next_time, "Last tick": ticks.last_time, "Owed since": ticks.owed_since}
        return TriggerSummary(times, next_time=ticks.next_time, schedule=ticks.description, time_zone=zone)
    if status and (slices := status.slices):
        zone = spec.slices.time_zone if spec and spec.slices else "UTC"
        facts = {"After": ", ".join(spec.slices.after) or None if spec and spec.slices else None, **slice_facts(slices)}
        return TriggerSummary(facts, f"lag {slices.lag}, {slice_progress(slices)}", time_zone=zone)
    if status and status.messages and spec and spec.messages:
        backlog, topic = status.messages.backlog, spec.messages.topic
        return TriggerSummary({"Backlog": f"{backlog:,} in {topic}"}, f"backlog {backlog}", topic=topic)
    if spec and spec.after:
        return TriggerSummary({"After": ", ".join(spec.after.jobs)})
    if spec and spec.events:
        waiting = status.events.backlog if status and status.events else None
        facts = {"Events": ", ".join(spec.events.types), "Events of": _event_sources(spec.events), "Backlog": waiting}
        return TriggerSummary(facts, None if waiting is None else f"backlog {waiting}")
    return TriggerSummary({})


def _event_sources(events: Events) -> str:
    if events.selector is None:
        return ", ".join(events.jobs)
    labels = selector_text(events.selector)
    return ", ".join([*events.jobs, f"the jobs with {labels}"]) if labels else "all jobs"


def slice_progress(status: SlicesStatus) -> str:
    return counted(status.gaps, "gap") + (f", {status.waiting:,} waiting" if status.waiting else "")


def slice_facts(status: SlicesStatus) -> Mapping[str, datetime | int | str | None]:
    times = {"Cursor": status.cursor, "Watermark": status.watermark}
    counts = {"Gaps": status.gaps, "Backfilling": status.backfilling, "Waiting": status.waiting}
    return {**times, "Lag": status.lag, **counts}


def slices_by_state(coverage: Coverage) -> dict[str, list[Span]]:
    """The most important state comes first. A slice that a backfill will run is waiting, even if it ran before."""
    due = (coverage.status.cursor, coverage.due_through)
    waiting = spans.subtract([due, *coverage.waiting, *pending(coverage.backfills)], coverage.running)
    gaps, done = spans.subtract(coverage.gaps, waiting), spans.subtract(coverage.done, waiting)
    return {"gap": gaps, "running": coverage.running, "waiting": waiting, "done": done}


def executor_summary(spec: JobSpec) -> str:
    if spec.existing:
        return spec.existing.description
    if spec.remote:
        return f"remote job at {spec.remote.url}"
    if spec.notify:
        return f"notification to the URLs in Secret {spec.notify.secret}"
    if spec.template:
        return "pod of " + ", ".join(str(each.get("image", "no image")) for each in spec.template["spec"]["containers"])
    return "a worker's claim"


class Origin(NamedTuple):
    trigger: TriggerName
    work: str | None
    """What the run is for, such as its tick, slice or parents. For a JobHold, who holds and why."""


def run_origin(run: RunView) -> Origin:
    if run.hold and (failed := run.hold.after_failure):
        return Origin("Request", f"the failure of {failed.run}")
    if run.hold:
        return Origin("Request", ": ".join(filter(None, (run.requested_by, run.hold.reason))))
    if run.workload:
        return Origin("Existing", run.workload)
    if run.slice_start and run.slice_end:
        span = f"{format_time(run.slice_start)} to {format_time(run.slice_end)}"
        return Origin("Repair", f"repair of {span}") if run.trigger == "Repair" else Origin("Slice", span)
    if run.parents:
        shown = ", ".join(run.parents) if len(run.parents) <= _NAMED_PARENTS else counted(len(run.parents), "run")
        return Origin("After", f"after {shown}")
    if run.events:
        return Origin("Events", counted(run.events, "event"))
    if run.messages:
        return Origin("Messages", counted(run.messages, "message"))
    return Origin("Schedule", format_time(run.scheduled_time)) if run.scheduled_time else Origin("Request", None)


def worker_release_command(run: AnyRun) -> str | None:
    """The command that releases the worker that the run waits for. None if that worker is in another namespace."""
    found = _RELEASE_OF_WORKER.search(run.message) if run.reason == Reason.NO_EVIDENCE else None
    return found[0] if found else None


def waits_for_worker(run: AnyRun) -> bool:
    """Whether the run shows NoEvidence because of a worker's hold. Such a run is queued, or its record was lost."""
    return run.reason == Reason.NO_EVIDENCE and (run.phase == Phase.QUEUED or worker_release_command(run) is not None)


def is_stuck(run: AnyRun) -> bool:
    """Whether the run shows NoEvidence because of its own hold, which a user can release."""
    return run.reason == Reason.NO_EVIDENCE and not waits_for_worker(run)


def is_damaged_and_held(run: AnyRun) -> bool:
    """Such a run can be released, but not aborted."""
    return run.reason == Reason.NO_EVIDENCE and damage.KEEPS_HOLD in run.message


def stuck_runs(runs: Iterable[Run], silent: Collection[ObjectKey]) -> list[Run]:
    """Leaves out the runs of the `silent` workers, because each of those workers is reported once in their place."""
    return [run for run in runs if is_stuck(run) and run.worker_key not in silent]


def silent_workers(workers: Iterable[JobWorker]) -> dict[ObjectKey, JobWorker]:
    return {each.meta.key: each for each in workers if each.status.get("state") == Reason.NO_EVIDENCE}


def policy_warnings(policy: PolicyView) -> list[str]:
    """Why a policy may do less than its author meant."""
    warnings = [f"There is no job named {some_of(policy.unmatched)}."] if policy.unmatched else []
    if policy.member_count == 0:
        warnings.append("It applies to no job.")
    if not has_effect(policy.spec):
        warnings.append("It has no effect, since it sets no pause, quiet hours or excluded nodes.")
    return warnings


def worker_state(worker: WorkerBody, now: datetime) -> str:
    if worker.no_evidence:
        return Reason.NO_EVIDENCE
    if worker.draining and not worker.busy:
        return "Stopped"
    if now >= worker.last_seen + SILENCE:
        return "Silent"
    if worker.problem:
        return "Problem"
    return "Draining" if worker.draining else "Disabled" if worker.disabled else "Ready"
