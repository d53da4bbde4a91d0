"""Turns records, holds and rules into the scheduler's plain values, and asks it for a plan."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import groupby

from jobgate.core.executors.registry import executor_of
from jobgate.core.model.labels import Labels
from jobgate.core.model.objects import Constraint
from jobgate.core.model.records import Run
from jobgate.core.run import lifecycle
from jobgate.core.scheduling import why_waiting
from jobgate.core.scheduling.holds import Hold
from jobgate.core.scheduling.rules import Rules
from jobgate.core.scheduling.scheduler import Plan, schedule
from jobgate.core.scheduling.snapshot import Candidate, Limit, Usage, Wait
from jobgate.core.scheduling.turns import Turns
from jobgate.core.scheduling.worker_pool import WorkerCapacity, WorkerPool
from jobgate.resources import names
from jobgate.resources.hold import JobHoldSpec
from jobgate.resources.keys import JobKey, ObjectKey
from jobgate.resources.reasons import Reason


def plan(
    waiting: Iterable[Run],
    held: Iterable[Hold],
    rules: Rules,
    now: datetime,
    capacities: Iterable[WorkerCapacity] = (),
    turns: Turns | None = None,
    slice_waits: Mapping[str, Wait] | None = None,
) -> Plan:
    """`waiting` are the runs that have no grant. Those in `slice_waits` reserve nothing."""
    by_job = _by_job(waiting)
    # Holds with a record come first, so that a message names one of those if it can.
    ordered = sorted(held, key=lambda each: (each.worker is not None, each.token))
    candidates = _candidates(by_job, rules, now, turns or Turns())
    if slice_waits:
        candidates = (each._replace(pause=each.pause or slice_waits.get(each.id)) for each in candidates)
    result = schedule(candidates, [_usage(each, rules) for each in ordered], WorkerPool(capacities))
    for job_key in by_job:
        result.review_by(rules.next_change(job_key, now))
    return result


def blocked_by(
    own: Collection[str], waiting: Iterable[Run], held: Iterable[Hold], rules: Rules, now: datetime, turns: Turns
) -> list[str]:
    """The ids of the runs that cannot start while the holds with the ids in `own` last, in the order of the queue."""
    lasting = [_usage(each, rules) for each in held if each.run in own or (each.spec and each.spec.after_failure)]
    candidates = (each._replace(pool_exclusions=None) for each in _candidates(_by_job(waiting), rules, now, turns))
    waits = schedule(candidates, lasting, WorkerPool(()), runs_end_at_once=True).waits
    return [run_id for run_id, wait in waits.items() if wait.reason in (Reason.CONSTRAINT, Reason.NO_FREE_SLOT)]


def _by_job(runs: Iterable[Run]) -> dict[JobKey, list[Run]]:
    by_job = defaultdict(list)
    for run in runs:
        by_job[run.job_key].append(run)
    return by_job


def _slots(rules: Rules, job_key: JobKey) -> Limit:
    spec = job.spec if (job := rules.jobs.get(job_key)) else None
    size, parameter = (spec.max_concurrent, spec.concurrency_key) if spec else (1, None)
    return Limit(ObjectKey(f"{job_key}/slots"), "maxConcurrent", size, parameter=parameter)


def _limit(constraint: Constraint, shared: bool) -> Limit:
    spec = constraint.spec
    return Limit(
        constraint.meta.key, constraint.title, spec.max_running, spec.is_exclusive, shared, spec.concurrency_key
    )


def _limits(rules: Rules, job_key: JobKey, history: Sequence[Labels]) -> list[Limit]:
    history = rules.with_current_labels(job_key, history)
    found = (_limit(each, each.shares(job_key, *history)) for each in rules.constraints(job_key, history))
    return sorted(found, key=Limit.width)


def _with_values(limits: Iterable[Limit], parameters: Mapping[str, str]) -> list[Limit]:
    return [each.with_value(parameters.get(each.parameter, "")) if each.parameter else each for each in limits]


def _held_limits(rules: Rules, namespace: str, hold: JobHoldSpec) -> list[Limit]:
    if (constraint := rules.held_constraint(namespace, hold)) is None:
        return []
    return [_limit(constraint, hold.shared).with_value((constraint.spec.concurrency_key and hold.key) or "")]


def _own_job(namespace: str, run_id: str) -> JobKey:
    """Each JobHold counts as a different job."""
    return JobKey.of(namespace, names.hold_job(run_id))


def _described(name: str, hold: JobHoldSpec, requested_by: str) -> str:
    return f"{name}, a hold of {requested_by}" + (f": {hold.reason}" if hold.reason else "")


def _usage(hold: Hold, rules: Rules) -> Usage:
    namespace = hold.job.namespace
    if hold.spec is None:
        limits = _with_values([_slots(rules, hold.job), *_limits(rules, hold.job, hold.labels)], hold.parameters)
        return Usage(hold.run, hold.job, hold.name, limits, hold.places, hold.kept, worker=hold.worker)
    if failed := hold.spec.after_failure:
        job_key, name = JobKey.of(namespace, failed.job), f"a successful run of {failed.job}, since {failed.run} failed"
        limits = _with_values(_limits(rules, job_key, failed.labels), failed.parameters)
        return Usage(hold.run, job_key, name, [each.after_failure() for each in limits], after_failure=True)
    name, limits = _described(hold.name, hold.spec, hold.requested_by), _held_limits(rules, namespace, hold.spec)
    if hold.parameters:
        limits = [each if each.parameter in hold.parameters else each._replace(value="") for each in limits]
    return Usage(hold.run, _own_job(namespace, hold.run), name, limits)


def _candidates(by_job: Mapping[JobKey, list[Run]], rules: Rules, now: datetime, turns: Turns) -> Iterator[Candidate]:
    for job_key, runs in by_job.items():
        of_job = _of_job(job_key, [run for run in runs if not run.hold], rules, now)
        for each in (*of_job, *(_of_job_hold(run, run.hold, rules) for run in runs if run.hold)):
            turn_at = each.key and turns.waits_since(job_key.namespace, each.key, each.age, now)
            yield each._replace(turn_at=turn_at) if turn_at else each


def _turn_key(run: Run, limits: Iterable[Limit]) -> str:
    """Only a first launch takes a turn. A run that is launched again and again would otherwise starve later ones."""
    return next((each.value for each in limits if each.value), "") if run.launch == 1 else ""


def _of_job_hold(run: Run, hold: JobHoldSpec, rules: Rules) -> Candidate:
    job_key, limits = _own_job(run.namespace, run.id), _held_limits(rules, run.namespace, hold)
    return Candidate(
        id=run.id,
        job=job_key,
        name=_described(run.name, hold, run.requested_by),
        priority=run.priority.rank,
        age=(run.created_at, run.sequence),
        slots=_slots(rules, job_key),
        limits=limits,
        pause=why_waiting.missing_constraint(rules, run.namespace, hold),
        key=_turn_key(run, limits),
    )


def _of_job(job_key: JobKey, runs: list[Run], rules: Rules, now: datetime) -> Iterator[Candidate]:
    pause, exclusions = why_waiting.pause(rules, job_key, now), None
    # The runs of a long queue usually have the same labels, so their constraints are matched once.
    for history, group in groupby(runs, key=lambda run: run.label_history):
        matched = [_slots(rules, job_key), *_limits(rules, job_key, history)]
        for run in group:
            executor = executor_of(run.definition)
            not_before, in_pool = lifecycle.not_before(run, now), executor.uses_worker_pool
            exclusions = exclusions or (rules.exclusions(job_key, now) if in_pool else None)
            limits = _with_values(matched, run.parameters)
            yield Candidate(
                id=run.id,
                job=job_key,
                name=run.name,
                priority=run.priority.rank,
                age=(run.created_at, run.sequence),
                slots=limits[0],
                limits=limits[1:],
                keeps_hold=run.keeps_hold,
                not_before=not_before if not_before and now < not_before else None,
                pause=pause or executor.pause(run),
                pool_exclusions=exclusions if in_pool else None,
                key=_turn_key(run, limits),
            )
