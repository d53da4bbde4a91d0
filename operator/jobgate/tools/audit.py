"""Checks a reading of the records and the holds against jobgate's guarantees.

A reading takes time, so a run that changes meanwhile can look wrong. A violation counts only if two readings show it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Literal

from jobgate.core.model.objects import JobDefinition, JobRun
from jobgate.core.model.records import Run
from jobgate.core.triggers.registry import TRIGGERS
from jobgate.protocol.runs import HoldBody
from jobgate.resources.base import Json, Model, format_time
from jobgate.resources.keys import JobKey, ObjectKey
from jobgate.resources.reasons import Reason
from jobgate.tools import dependencies, overlaps
from jobgate.tools.dependencies import DependencyCheck
from jobgate.tools.reading import Reading as Reading

Check = Literal["Overlap", "StartedTwice", "LeakedHold", "NoHold", "NoRecord", "Gap", "Repeat"] | DependencyCheck

_ADMISSION_TIME = timedelta(minutes=1)


class Violation(Model):
    check: Check
    job: JobKey
    run_id: str
    message: str


def last_edit(raw: Json) -> datetime:
    meta = raw["metadata"]
    edits = [each["time"] for each in meta.get("managedFields", []) if "time" in each and not each.get("subresource")]
    return max(map(datetime.fromisoformat, [meta["creationTimestamp"], *edits]))


def check(reading: Reading) -> list[Violation]:
    checks = (_overlaps, _double_starts, _leaked_holds, _missing_holds, _missing_records, _broken_sequences)
    found = [violation for each in checks for violation in each(reading)]
    return found + [_violation(*each) for each in dependencies.check(reading)]


def confirmed(first: Iterable[Violation], second: Iterable[Violation]) -> list[Violation]:
    suspects = {(each.check, each.run_id) for each in first}
    return [each for each in second if (each.check, each.run_id) in suspects]


def _violation(check: Check, run: Run, message: str) -> Violation:
    return Violation(check=check, job=run.job_key, run_id=run.id, message=f"{run.name} {message}")


def _by_job(runs: Iterable[Run]) -> dict[JobKey, list[Run]]:
    grouped = defaultdict(list)
    for run in runs:
        grouped[run.job_key].append(run)
    return grouped


def _overlaps(reading: Reading) -> Iterator[Violation]:
    for job, runs in _valid_jobs(reading):
        assert job.spec
        found = overlaps.of_job(overlaps.periods_of(runs, reading.skew), job.spec)
        rule = f"maxConcurrent: {job.spec.max_concurrent}"
        yield from _reported(found, reading.settled_at(job), rule, job.spec.concurrency_key)
    periods = overlaps.periods_of(reading.runs.values(), reading.skew)
    for each in reading.constraints:
        if each.problem is None:
            found = overlaps.of_constraint(periods, each)
            yield from _reported(found, reading.settled_at(each), each.title, each.spec.concurrency_key)


def _reported(found: Iterable[overlaps.Overlap], since: datetime, rule: str, key: str | None) -> Iterator[Violation]:
    """The rule does not apply to grants before `since`."""
    for period, earlier in found:
        if period.token > since.timestamp() * 1000:
            named = [f"JobHold {run.name}" if run.hold else run.name for run in earlier[:3]]
            others = ", ".join(named) + (" and more" if earlier[3:] else "")
            message = f"began at {format_time(period.start)} and overlapped with {others}, which violates {rule}"
            yield _violation("Overlap", period.run, message + (f" for each {key}" if key else ""))


def _double_starts(reading: Reading) -> Iterator[Violation]:
    for run in reading.runs.values():
        for earlier, later in pairwise(run.attempts):
            if later.number <= earlier.number or later.launch <= earlier.launch:
                yield _violation("StartedTwice", run, f"started attempt {later.number} twice")
            elif earlier.finished_at is None:
                yield _violation("StartedTwice", run, f"started again before attempt {earlier.number} had ended")


def _was_found_running(hold: HoldBody, reading: Reading) -> bool:
    """Such a pod counts for as long as it runs. It has no record if it cannot be changed, or is selected twice."""
    job = reading.jobs.get(hold.job)
    return (hold.launch, hold.token) == (0, 0) and job is not None and job.existing is not None


def _may_have(run: Run, hold: HoldBody) -> bool:
    if run.workload and not run.phase.final:
        # A pod's trace has launch 0. A Job's attempts can follow each other faster than a reading takes.
        return hold.launch == 0 or run.keeps_hold or run.current is not None or not run.is_closed(hold.launch)
    if run.awaits_result:
        return False
    return not run.is_closed(hold.launch) or (run.keeps_hold and run.current is None)


def _leaked_holds(reading: Reading) -> Iterator[Violation]:
    for hold in reading.holds:
        if hold.worker:
            continue  # The worker may still be running the job, even if no record shows it.
        if _was_found_running(hold, reading):
            continue
        run = reading.runs.get(hold.run)
        if run is None:
            yield Violation(check="LeakedHold", job=hold.job, run_id=hold.run, message=f"{hold.name} has no record")
        elif not _may_have(run, hold):
            yield _violation("LeakedHold", run, f"is {run.phase}, and still has the hold of launch {hold.launch}")


def _missing_holds(reading: Reading) -> Iterator[Violation]:
    held = {(hold.run, hold.launch) for hold in reading.holds}
    holders = {hold.run for hold in reading.holds}
    for run in reading.runs.values():
        if run.awaits_result:
            continue
        # An existing Job has one hold for all its attempts.
        if run.current and not (run.id in holders if run.workload else (run.id, run.current.launch) in held):
            yield _violation("NoHold", run, f"is {run.phase} with no hold")


def needs_record(request: JobRun, reading: Reading) -> bool:
    if not request.phase.final:
        return request.meta.created_at + _ADMISSION_TIME < reading.now
    job, ended = reading.jobs.get(request.job_key), request.status.get("finishedAt")
    if job is None or job.spec is None or ended is None or request.status.get("reason") == Reason.RESTORED:
        return False
    return datetime.fromisoformat(ended) > max(reading.since, reading.kept_from(job))


def _missing_records(reading: Reading) -> Iterator[Violation]:
    for request in reading.requests:
        if request.run_id not in reading.runs and needs_record(request, reading):
            message = f"JobRun {request.meta.name} has no record"
            yield Violation(check="NoRecord", job=request.job_key, run_id=request.run_id, message=message)


def _valid_jobs(reading: Reading) -> Iterator[tuple[JobDefinition, list[Run]]]:
    for key, runs in sorted(_by_job(reading.runs.values()).items()):
        if (job := reading.jobs.get(key)) and job.spec:
            yield job, runs


def _broken_sequences(reading: Reading) -> Iterator[Violation]:
    for job, runs in _valid_jobs(reading):
        complete_from = max(reading.since + reading.skew, reading.kept_from(job))
        for trigger in TRIGGERS:
            yield from (_violation(*each) for each in trigger.audit(job, runs, complete_from))


def unchecked(reading: Reading) -> list[str]:
    """What cannot be checked, and why."""
    notes = [each.unchecked(job, runs) for job, runs in _valid_jobs(reading) for each in TRIGGERS]
    jobs = defaultdict(set)
    for hold in reading.holds:
        if hold.worker:
            jobs[ObjectKey.of(hold.job.namespace, hold.worker)].add(hold.job.name)
    for worker, held in sorted(jobs.items()):
        notes.append(f"what worker {worker} may be running of {', '.join(sorted(held))}, which no record shows")
    found = {hold.job for hold in reading.holds if _was_found_running(hold, reading)}
    found |= {run.job_key for run in reading.runs.values() if run.workload and not all(a.token for a in run.attempts)}
    notes += [f"the start of work of {job} that was found running, and so did not wait" for job in sorted(found)]
    return list(filter(None, notes))
