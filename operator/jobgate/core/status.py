"""The status of each kind, as a view of the records and the rules."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta

from jobgate.core.executors.registry import EXECUTORS
from jobgate.core.model.cursors import Cursors
from jobgate.core.model.objects import Constraint, JobDefinition, JobRun, Policy
from jobgate.core.model.records import Run
from jobgate.core.run.waits import is_notable
from jobgate.core.scheduling import calendars, why_waiting
from jobgate.core.scheduling.rules import Rules
from jobgate.core.scheduling.snapshot import Wait
from jobgate.core.triggers.chains import missing_parents
from jobgate.core.triggers.registry import trigger_of
from jobgate.resources import names
from jobgate.resources.base import Condition, Json, format_duration
from jobgate.resources.constraint import ConstraintStatus, RuleStatus
from jobgate.resources.definition import JobStatus
from jobgate.resources.keys import ObjectKey
from jobgate.resources.policy import PolicyStatus, policy_reference
from jobgate.resources.reasons import Reason
from jobgate.resources.run import JobRunStatus, Phase, WaitStatus

_LISTED_MEMBERS = _LISTED_PAUSES = 200
_SHORTEST_PAUSE, _LONGEST_PAUSE = timedelta(seconds=1), timedelta(minutes=1)

ROUTINE_DELAY = 60
# Within the 30 s that `kubectl wait` allows by default.
_REQUEST_DELAY = 20


def _second(time: datetime | None) -> datetime | None:
    return time and time.replace(microsecond=0)


def _ended(phase: Phase, reason: str, message: str, at: datetime) -> list[Condition]:
    type_ = "Complete" if phase in (Phase.SUCCEEDED, Phase.SKIPPED) else "Failed"
    return [Condition(type=type_, status="True", reason=reason, message=message, last_transition_time=_second(at))]


def speed(runs: Sequence[Run]) -> float | None:
    """Items a second, over the finished runs that counted items."""
    counted = [(run.items, run.seconds) for run in runs if run.items is not None and run.seconds is not None]
    seconds = sum(each for _, each in counted)
    return round(sum(items for items, _ in counted) / seconds, 2) if seconds > 0 else None


def _longest_wait(run: Run) -> WaitStatus | None:
    """A wait ends only when the run's message changes, so this causes no write of its own."""
    ended = [(it.until - it.from_, it.reason, it.message) for it in run.waits if it.until and is_notable(it)]
    if not ended:
        return None
    duration, reason, message = max(ended)
    return WaitStatus(duration=format_duration(duration), reason=reason, message=message)


def run_status(run: Run) -> JobRunStatus:
    attempt = run.attempts[-1] if run.attempts else None
    outcome = attempt.outcome if attempt else None
    report, started, finished = run.latest_report, run.started_at, run.finished_at
    worked_until = attempt.finished_at if attempt else None
    return JobRunStatus(
        phase=run.phase,
        reason=run.reason,
        message=run.message,
        run_id=run.id,
        requested_by=run.requested_by or None,
        key=run.key,
        scheduled_time=run.scheduled_time,
        slice_start=run.slice[0] if run.slice else None,
        slice_end=run.slice[1] if run.slice else None,
        messages=len(run.messages) or None,
        events=len(run.events) or None,
        parents=[each.run for each in run.parents.values()] or None,
        attempt=attempt and attempt.number,
        pod=attempt and attempt.pod,
        workload=run.workload and f"{run.workload.kind}/{run.workload.name}",
        ignored_release=run.user_requests.refused_release,
        node=attempt and attempt.node,
        log_link=run.log_link,
        exit_code=outcome and outcome.exit_code,
        step=outcome and outcome.step,
        started_at=_second(started),
        finished_at=_second(finished),
        duration=format_duration(worked_until - started) if started and finished and worked_until else None,
        longest_wait=_longest_wait(run),
        progress=report.progress,
        items=run.items,
        items_per_second=speed([run]),
        result=report.result,
        data=report.data or None,
        conditions=_ended(run.phase, run.reason, run.message, finished) if finished else None,
        **{name: value for each in EXECUTORS if attempt for name, value in each.status_fields(attempt).items()},
    )


def max_delay(job_run: JobRun, phase: Phase) -> float:
    """For how many seconds the write throttle may delay the status that shows this phase."""
    creator = job_run.meta.labels.get(names.CREATED_BY_LABEL)
    urgent = phase.final or (job_run.spec and (job_run.spec.abort or job_run.spec.release))
    if urgent or (creator == names.BY_CLIENT and not job_run.status):
        return 0
    return ROUTINE_DELAY if creator == names.BY_OPERATOR else _REQUEST_DELAY


def is_routine(job: JobDefinition, rules: Rules, now: datetime) -> bool:
    """Whether the job's status may be late. Not for a paused job, since maintenance starts once it shows no runs."""
    current = job.status.get("observedGeneration") == job.meta.generation
    return current and job.status.get("state") != "Suspended" and why_waiting.suspension(rules, job.key, now) is None


def orphan_status(job_run: JobRun, now: datetime) -> JobRunStatus:
    """For a JobRun that was admitted once, and whose record this database does not have."""
    phase, reason = Phase.SKIPPED, Reason.RESTORED
    message = "this is a copy of an earlier JobRun, so it is not run again"
    if job_run.status:
        phase, reason = Phase.ABORTED, Reason.RECORD_LOST
        message = "its record was lost from MongoDB, so its result is unknown"
    status = JobRunStatus(phase=phase, reason=reason, message=message, run_id=job_run.run_id, finished_at=_second(now))
    return status.but(conditions=_ended(phase, reason, message, now))


def doubtful_status(job_run: JobRun, wait: Wait) -> JobRunStatus:
    """For a JobRun whose record is lost, while a worker may still have its run."""
    return JobRunStatus.model_validate(job_run.status).but(reason=wait.reason, message=wait.message)


def ready_condition(status: Json) -> Json:
    return next((each for each in status.get("conditions", []) if each["type"] == "Ready"), {})


def readiness(previous: Json, problem: str | None, now: datetime, reason: Reason = Reason.INVALID_SPEC) -> Condition:
    value, before = str(problem is None), ready_condition(previous)
    return Condition(
        type="Ready",
        status=value,
        reason=reason if problem else Reason.VALID,
        message=problem or "the spec is valid",
        last_transition_time=before["lastTransitionTime"] if before.get("status") == value else _second(now),
    )


_RESULT_FIELDS = {"last_result", "last_run", "last_finished_at", "last_success_at", "items_per_second", "recent"}


def with_results(status: JobStatus, recent: Sequence[Run], last_success: Run | None) -> JobStatus:
    last = recent[0] if recent else None
    return status.but(
        last_result=last and last.phase,
        last_run=last and last.name,
        last_finished_at=last and _second(last.finished_at),
        last_success_at=last_success and _second(last_success.finished_at),
        items_per_second=speed(recent),
        recent=[run.phase for run in recent] or None,
    )


def shows_runs(job: JobDefinition) -> bool:
    """A run that awaits its result shows only in the state."""
    return bool(job.status.get("running") or job.status.get("queued") or job.status.get("state") == "Running")


def _pauses(job: JobDefinition, rules: Rules, now: datetime) -> list[str]:
    pauses = (each.meta for each in rules.policies(job.key, now) if each.spec.suspend)
    newest_first = sorted(pauses, key=lambda meta: (meta.created_at, meta.key), reverse=True)
    return [policy_reference(meta.namespace, meta.name) for meta in newest_first[:_LISTED_PAUSES]]


def job_status(
    job: JobDefinition,
    refusal: Wait | None,
    active: Collection[Run],
    rules: Rules,
    now: datetime,
    unrecorded: int = 0,
    granted: int = 0,
) -> JobStatus:
    """Keeps the results from the previous status. `unrecorded` may count the same work as `active`.

    `granted` is how many of the queued runs are to count as running.
    """
    shown = JobStatus.model_validate(job.status).model_dump(include=_RESULT_FIELDS) if job.status else {}
    queued = sum(run.phase == Phase.QUEUED for run in active) - granted
    ending = sum(run.awaits_result for run in active)
    running = max(len(active) - queued - ending, unrecorded)
    of_spec = job.problem or rules.graph.problem(job.key)
    problem = of_spec or (refusal.message if refusal else None)
    reason = refusal.reason if refusal and not of_spec else Reason.INVALID_SPEC
    suspension = why_waiting.suspension(rules, job.key, now)
    invalid = problem and reason is not Reason.NOT_ENFORCED
    states = {"Invalid": invalid, "Suspended": suspension, "Running": running + ending, "Queued": queued}
    return JobStatus(
        observed_generation=job.meta.generation,
        state=next((name for name, applies in states.items() if applies), "Idle"),
        message=suspension.message if suspension and not invalid else problem or missing_parents(job, rules.graph),
        suspended_by=_pauses(job, rules, now) or None,
        running=running,
        queued=queued,
        **shown,
        conditions=[readiness(job.status, problem, now, reason)],
    )


def next_check(job: JobDefinition, now: datetime) -> datetime:
    """For a job whose pod is refused. The first checks come soon, as a missing ServiceAccount often follows at once."""
    ready = ready_condition(job.status)
    since = datetime.fromisoformat(ready["lastTransitionTime"]) if ready.get("status") == "False" else now
    return now + max(_SHORTEST_PAUSE, min(now - since, _LONGEST_PAUSE))


def rule_status(rule: Constraint | Policy, rules: Rules, now: datetime, pending: Collection[str] = ()) -> RuleStatus:
    """`pending` has the keys of jobs that are not to be shown as members yet."""
    prefix = f"{rule.meta.namespace}/" if rule.meta.namespace else ""
    covered = (key for key, job in rules.jobs.items() if rule.covers(job.key, job.meta.labels))
    members = sorted(key.removeprefix(prefix) for key in covered if key not in pending)
    others = rule.spec.except_ if isinstance(rule, Policy) else rule.spec.shared.jobs if rule.spec.shared else []
    named = dict.fromkeys([*rule.spec.jobs, *others])
    status = RuleStatus(
        observed_generation=rule.meta.generation,
        member_count=len(members),
        members=members[:_LISTED_MEMBERS],
        unmatched=[name for name in named if prefix + name not in rules.jobs] or None,
        conditions=[readiness(rule.status, rule.problem, now)],
    )
    if isinstance(rule, Constraint):
        return _constraint_status(status, rule, {name: rules.jobs[ObjectKey(prefix + name)] for name in members})
    state = "Active" if rule.in_force(now) else "Scheduled" if calendars.is_scheduled(rule.spec, now) else "Expired"
    return PolicyStatus(
        **dict(status), state="Invalid" if rule.problem else state, made_by=rule.maker.name and rule.maker.label
    )


def _constraint_status(status: RuleStatus, rule: Constraint, members: Mapping[str, JobDefinition]) -> ConstraintStatus:
    key = rule.spec.concurrency_key
    shared = [name for name, job in members.items() if rule.shares(job.key, job.meta.labels)]
    without_key = [name for name, job in members.items() if key and job.spec and not job.spec.can_have(key)]
    message = f"concurrencyKey {key} is a parameter of no member, so all runs count as having the same value"
    return ConstraintStatus(
        **dict(status),
        shared=shared[:_LISTED_MEMBERS] or None,
        without_key=without_key[:_LISTED_MEMBERS] or None,
        message=message if without_key and len(without_key) == len(members) else None,
    )


def with_trigger(status: JobStatus, job: JobDefinition, cursors: Cursors, now: datetime) -> JobStatus:
    if late := cursors.lateness and cursors.lateness.late:
        status = status.but(late=late, message=status.message or late.message)
    if job.spec is None:
        # A wiped store resumes from these, so a mistake in the spec must not erase them.
        before = JobStatus.model_validate(job.status) if job.status else status
        return status.but(schedule=before.schedule, slices=before.slices)
    trigger = trigger_of(job.spec)
    if ahead := trigger.cursor_ahead(job, cursors, now):
        status = status.but(message=status.message or ahead.message)
    return trigger.status(status, job, cursors, now)
