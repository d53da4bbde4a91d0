"""Turns records, holds and rules into the scheduler's plain values, and asks it for a plan."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import groupby

from jobgate.core.executors.registry import executor_of
from jobgate.core.model.labels import Labels
from jobgate.core.model.records import Run
from jobgate.core.run import lifecycle
from jobgate.core.scheduling import why_waiting
from jobgate.core.scheduling.holds import Hold
from jobgate.core.scheduling.rules import Rules
from jobgate.core.scheduling.scheduler import Plan, schedule
from jobgate.core.scheduling.snapshot import Candidate, Limit, Usage
from jobgate.core.scheduling.worker_pool import WorkerCapacity, WorkerPool
from jobgate.resources.keys import JobKey


def plan(
    waiting: Iterable[Run], held: Iterable[Hold], rules: Rules, now: datetime, capacities: Iterable[WorkerCapacity] = ()
) -> Plan:
    """`waiting` are the runs that have no grant."""
    by_job: dict[JobKey, list[Run]] = defaultdict(list)
    for run in waiting:
        by_job[run.job_key].append(run)
    candidates = [each for job_key, runs in by_job.items() for each in _candidates(job_key, runs, rules, now)]
    # Holds with a record come first, so that a message names one of those if it can.
    ordered = sorted(held, key=lambda each: (each.worker is not None, each.token))
    result = schedule(candidates, [_usage(each, rules) for each in ordered], WorkerPool(capacities))
    for job_key in by_job:
        result.review_by(rules.next_change(job_key, now))
    return result


def _limits(rules: Rules, job_key: JobKey, history: Sequence[Labels]) -> list[Limit]:
    return [Limit(each.meta.key, each.title, each.spec.max_running) for each in rules.constraints(job_key, history)]


def _usage(hold: Hold, rules: Rules) -> Usage:
    limits = _limits(rules, hold.job, hold.labels)
    return Usage(hold.run, hold.job, hold.name, limits, hold.places, hold.kept, worker=hold.worker)


def _candidates(job_key: JobKey, runs: list[Run], rules: Rules, now: datetime) -> Iterator[Candidate]:
    job, pause, exclusions = rules.jobs.get(job_key), why_waiting.pause(rules, job_key, now), None
    # The runs of a long queue usually have the same labels, so their constraints are matched once.
    for history, group in groupby(runs, key=lambda run: run.label_history):
        limits = _limits(rules, job_key, history)
        for run in group:
            not_before, in_pool = lifecycle.not_before(run, now), executor_of(run.definition).uses_worker_pool
            exclusions = exclusions or (rules.exclusions(job_key, now) if in_pool else None)
            yield Candidate(
                id=run.id,
                job=job_key,
                name=run.name,
                priority=run.priority.rank,
                age=(run.created_at, run.sequence),
                max_concurrent=job.spec.max_concurrent if job and job.spec else 0,
                limits=limits,
                keeps_hold=run.keeps_hold,
                not_before=not_before if not_before and now < not_before else None,
                pause=pause,
                pool_exclusions=exclusions if in_pool else None,
            )
