"""Admits or rejects a new run. Every request, tick, slice and batch is admitted here."""

import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from operator import attrgetter

from jobgate.core.model.records import Outcome, Run
from jobgate.core.run import lifecycle
from jobgate.core.scheduling import why_waiting
from jobgate.core.scheduling.rules import Rules
from jobgate.core.triggers.registry import REQUEST, trigger_of, trigger_that_made
from jobgate.resources.base import format_duration, format_time
from jobgate.resources.definition import JobSpec, WhenBusy
from jobgate.resources.reasons import Reason
from jobgate.resources.run import MAX_KEY_LENGTH, Phase

DEFINITION_WAIT = timedelta(minutes=10)
MAX_QUEUE = 10_000
# So that one value of a concurrencyKey cannot fill the queue for all the others.
MAX_QUEUE_OF_KEY = 1000
MAX_CUT_AT_ONCE = 200
# If every slice or batch of a job fails, its whole backlog must not become runs that wait to retry.
MAX_AWAITING_RETRY = 100
# Parameters are passed in an annotation, and all of a pod's annotations share 256 KiB.
MAX_PARAMETER_BYTES = 64 * 1024
_REPEATED = (
    "scheduled_time",
    "slice",
    "messages",
    "root",
    "root_time",
    "parents",
    "inherited",
    "events",
    "event_depth",
)


@dataclass(frozen=True)
class Admission:
    run: Run
    displaced: tuple[Run, ...] = ()
    """Runs that the new one supersedes or replaces, already changed. Save these first."""


def reject(run: Run, reason: Reason, message: str, now: datetime, blocker: str | None = None) -> Run:
    outcome = Outcome(phase=Phase.REJECTED, reason=reason, message=message)
    return lifecycle.finish(run, outcome, now).but(blocker=blocker)


def admit(
    draft: Run, siblings: Collection[Run], granted: Callable[[Run], bool], rules: Rules, now: datetime
) -> Admission:
    """`siblings` are the job's unfinished runs. `granted` says whether a waiting run has a hold, or gets one now."""
    job = rules.jobs.get(draft.job_key)
    if job is None:
        missing = f"there is no JobDefinition {draft.job} in namespace {draft.namespace}"
        # Only a JobRun is checked again later. Any other run would wait forever.
        if trigger_that_made(draft) is not REQUEST or now >= draft.created_at + DEFINITION_WAIT:
            return Admission(reject(draft, Reason.JOB_NOT_FOUND, missing, now))
        message = f"{missing}; waiting up to {format_duration(DEFINITION_WAIT)} for it"
        return Admission(draft.with_reason(Reason.JOB_NOT_FOUND, message))
    if (problem := rules.graph.problem(job.key)) or job.spec is None:
        message = f"JobDefinition {draft.job} is invalid: {problem}"
        return Admission(reject(draft, Reason.INVALID_DEFINITION, message, now))

    parameters = job.spec.parameters | draft.parameters
    run = draft.with_parameters(parameters, job.spec)
    if refusal := trigger_of(job.spec).refusal(job, run, siblings):
        return Admission(reject(run, refusal.reason, refusal.message, now))
    if problem := parameter_problem(run.parameters, job.spec):
        return Admission(reject(draft.but(key=run.key), Reason.INVALID_PARAMETERS, problem, now))
    suspension = why_waiting.suspension(rules, draft.job_key, now)
    if suspension and not trigger_that_made(draft).waits_while_suspended:
        return Admission(reject(run, suspension.reason, suspension.message, now))
    if len(siblings) >= MAX_QUEUE:
        return Admission(reject(run, Reason.QUEUE_FULL, f"job {run.job} already has {MAX_QUEUE} unfinished runs", now))
    siblings = with_same_key(job.spec, parameters, siblings)
    if job.spec.concurrency_key and len(siblings) >= MAX_QUEUE_OF_KEY:
        message = f"job {run.job} already has {MAX_QUEUE_OF_KEY} unfinished runs with this {job.spec.concurrency_key}"
        return Admission(reject(run, Reason.QUEUE_FULL, message, now))
    if run.start_by and now >= run.start_by:
        message = f"not started by {format_time(run.start_by)}: the request arrived too late"
        return Admission(lifecycle.finish(run, lifecycle.timed_out(Reason.START_BY_PASSED, message), now))

    admitted = run.but(definition=job.spec, labels=dict(job.meta.labels), queued_at=run.queued_at or now)
    admitted = admitted.with_reason(Reason.ADMITTED, "waiting for its turn")
    if job.spec.when_busy == WhenBusy.QUEUE or run.carries_work:
        return Admission(admitted)

    running, queued = [], []
    for other in sorted((each for each in siblings if each.definition), key=attrgetter("created_at", "sequence")):
        if other.awaits_result:
            continue
        if other.current or other.keeps_hold or granted(other):
            running.append(other)
        elif not other.has_run or job.spec.when_busy == WhenBusy.REPLACE:
            queued.append(other)
    if job.spec.when_busy == WhenBusy.REPLACE:
        return _replace(admitted, running, queued, now)
    # A request with other parameters may be the repair that these runs wait for.
    queued = [each for each in queued if each.reason != Reason.HELD_AFTER_FAILURE or each.parameters == parameters]
    return _unless_busy(run, admitted, running, queued, now)


def with_same_key(spec: JobSpec, parameters: Mapping[str, str], runs: Collection[Run]) -> Collection[Run]:
    """The empty value is one more value here. Otherwise a run for one tenant could replace a run for all tenants."""
    key = spec.key_of(parameters)
    return [run for run in runs if spec.key_of(run.parameters) == key] if spec.concurrency_key else runs


def parameter_problem(parameters: dict[str, str], spec: JobSpec) -> str | None:
    if unknown := sorted(name for name in parameters if not spec.can_have(name)):
        declared = ", ".join(sorted(spec.parameters)) or "none"
        return f"unknown parameter {', '.join(unknown)}; the job declares {declared}"
    if missing := spec.missing_parameters(parameters):
        return f"parameter {', '.join(missing)} needs a value (requiredParameters)"
    if len(spec.key_of(parameters)) > MAX_KEY_LENGTH:
        return (
            f"parameter {spec.concurrency_key} is the concurrencyKey, and may have {MAX_KEY_LENGTH} characters at most"
        )
    if len(json.dumps(parameters, ensure_ascii=False).encode()) > MAX_PARAMETER_BYTES:
        return f"the parameters take more than {MAX_PARAMETER_BYTES} bytes together"
    return None


def _supersede(old: Run, new: Run, now: datetime) -> Run:
    return lifecycle.stop(old, lifecycle.aborted(Reason.SUPERSEDED, f"superseded by {new.name}"), now)


def _unless_busy(request: Run, admitted: Run, running: list[Run], queued: list[Run], now: datetime) -> Admission:
    conflicting = queued or (running if len(running) >= admitted.spec.max_concurrent else [])
    if not conflicting:
        return Admission(admitted)
    weakest = min(reversed(conflicting), key=lambda each: each.priority.rank)
    if weakest.priority.rank < request.priority.rank:
        return Admission(admitted, (_supersede(weakest, request, now),) if queued and not weakest.carries_work else ())
    phase = Phase.STARTING if weakest.waiting and not queued and not weakest.keeps_hold else weakest.phase
    message = f"{weakest.name} is already {phase} at priority {weakest.priority} (whenBusy: Reject)"
    return Admission(reject(request, Reason.ALREADY_QUEUED, message, now, blocker=weakest.id))


def _replace(run: Run, running: list[Run], queued: list[Run], now: datetime) -> Admission:
    displaced = [_supersede(each, run, now) for each in queued if not each.carries_work]
    staying = [each for each in running if not (each.current and each.current.stop)]
    replaceable = (each for each in staying if (each.spec.abortable or each.waiting) and not each.carries_work)
    if len(staying) >= run.spec.max_concurrent and (oldest := next(replaceable, None)):
        displaced.append(lifecycle.stop(oldest, lifecycle.aborted(Reason.REPLACED, f"replaced by {run.name}"), now))
    return Admission(run, tuple(displaced))


def repeating(draft: Run, original: Run | None, spec: JobSpec | None, now: datetime) -> Run:
    """Makes the draft a rerun of `original`, or rejects it if that run cannot be repeated."""
    if original is None or original.job_key != draft.job_key:
        return reject(draft, Reason.RUN_NOT_FOUND, f"job {draft.job} has no record with the id {draft.rerun_of}", now)
    if not original.phase.final:
        return reject(draft, Reason.ALREADY_QUEUED, f"{original.name} is still {original.phase}", now, original.id)
    if original.stray_of and trigger_of(original.spec) is not REQUEST:
        message = f"{original.name} was found after a restore, and its record has no tick, slice or messages to repeat"
        return reject(draft, Reason.INVALID_REQUEST, message, now)
    if original.reason in (Reason.PARENT_FAILED, Reason.PARENT_SKIPPED):
        message = f"{original.name} did not run: {original.message}. It follows once its parents have succeeded"
        return reject(draft, Reason.INVALID_REQUEST, message, now)
    declared = {name: value for name, value in original.parameters.items() if spec is None or name in spec.parameters}
    return draft.but(parameters=declared | draft.parameters, **{name: getattr(original, name) for name in _REPEATED})


def free_slots(spec: JobSpec, siblings: Collection[Run]) -> int:
    """How many slices or batches to create now. A run that waits to retry, or for a parent, delays no later ones."""
    siblings = [
        run for run in with_same_key(spec, spec.parameters, siblings) if run.reason != Reason.WAITING_FOR_PARENT
    ]
    retrying = sum(run.waiting and run.has_run and not run.keeps_hold for run in siblings)
    with_slot = len(siblings) - retrying - sum(run.awaits_result for run in siblings)
    return 0 if retrying >= MAX_AWAITING_RETRY else max(0, spec.max_concurrent - with_slot)
