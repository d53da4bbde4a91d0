"""The trigger of a job that has `after`.

A chain is a root's run with all the runs that follow it, reruns included. A finished run names its children in its
outbox. A child's id comes from its job and its parents' ids, so the store accepts only one record for it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime

from jobgate.core.model.bodies import body_of
from jobgate.core.model.cursors import Cursors
from jobgate.core.model.graph import JobGraph
from jobgate.core.model.objects import JobDefinition
from jobgate.core.model.records import ChildRun, Outcome, Run
from jobgate.core.run import lifecycle
from jobgate.core.scheduling.snapshot import Wait
from jobgate.core.triggers import drafts
from jobgate.core.triggers.base import Trigger
from jobgate.protocol.context import ParentRun
from jobgate.protocol.messages import json_size
from jobgate.protocol.records import RunBody
from jobgate.protocol.runs import Chain
from jobgate.resources.definition import JobSpec, JobStatus
from jobgate.resources.keys import JobKey
from jobgate.resources.reasons import Reason
from jobgate.resources.run import Phase

# It is passed in an annotation, and all of a pod's annotations share 256 KiB.
MAX_PARENT_DATA_BYTES = 128 * 1024
_NOTHING_TO_DO = (Reason.PRECONDITION_NOT_MET, Reason.PARENT_SKIPPED)


class AfterTrigger(Trigger):
    names = ("After",)
    waits_while_suspended = True

    def is_set(self, spec: JobSpec) -> bool:
        return spec.after is not None

    def status(self, view: JobStatus, job: JobDefinition, cursors: Cursors, now: datetime) -> JobStatus:
        return view.but(trigger=f"after {', '.join(job.parents)}")

    def next_run(self, job: JobDefinition, now: datetime) -> str:
        return f"it runs after the next success of {' and '.join(job.parents)}"

    def refusal(self, job: JobDefinition, draft: Run, siblings: Collection[Run]) -> Wait | None:
        if sum(json_size(each.to_json()) for each in draft.parents.values()) <= MAX_PARENT_DATA_BYTES:
            return None
        return Wait(Reason.INVALID_REQUEST, f"its parents' data takes more than {MAX_PARENT_DATA_BYTES} bytes together")


def missing_parents(job: JobDefinition, graph: JobGraph) -> str | None:
    names = [each.name for each in graph.missing_parents(job.key)]
    return f"waiting for a JobDefinition for its parent {', '.join(names)}" if names else None


def is_result(run: Run) -> bool:
    """A rejected request, or a range of skipped ticks, says nothing about the job's work."""
    return run.phase.final and (run.definition is not None or run.trigger == "After")


def had_nothing_to_do(run: Run) -> bool:
    return run.phase == Phase.SKIPPED and run.reason in _NOTHING_TO_DO


def followers(job_key: JobKey, graph: JobGraph) -> list[str]:
    """The jobs that get a record for each result of this job. In a cycle, those records would never end."""
    children = [] if graph.is_sliced(job_key) else graph.children(job_key)
    above = graph.ancestors(job_key) if children else []
    return [each.name for each in children if not graph.is_sliced(each) and each not in above]


def referenced_ids(runs: Iterable[Run]) -> set[str]:
    return {
        id_ for run in runs for id_ in (*(p.run_id for p in run.parents.values()), *(c.run_id for c in run.children))
    }


def _owed(run: Run) -> list[str]:
    return run.outbox.children if run.outbox and not run.damage else []


def in_order(runs: Collection[Run]) -> list[Run]:
    """Earlier results first. The time decides last, since the clocks of two operators can differ."""
    results = list(filter(is_result, runs))
    repeated = {run.rerun_of for run in results}
    return sorted(results, key=lambda run: (run.id not in repeated, bool(_owed(run)), run.sorted_at, run.id))


def _latest(runs: Collection[Run]) -> dict[str, Run]:
    return {run.job: run for run in in_order(runs)}


def owed_children(runs: Iterable[Run]) -> dict[str, list[Run]]:
    """By the child's job, the runs that name it in their outbox."""
    owed = defaultdict(list)
    for run in runs:
        for name in _owed(run):
            owed[name].append(run)
    return owed


def is_due(child: JobKey, runs: Collection[Run], graph: JobGraph) -> bool:
    """A child waits until nothing above it can give one of its parents another result."""
    unsettled = {run.job for run in runs if not run.phase.final} | owed_children(runs).keys()
    above = [each for each in graph.ancestors(child) if each.name in unsettled]
    # The jobs of a cycle would wait for each other.
    return not above or set(above) <= set(graph.descendants(child))


def child_run(job: JobDefinition, runs: Collection[Run], graph: JobGraph, now: datetime) -> Run:
    """A draft to admit, or a finished record. At least one of the job's parents has a result among `runs`."""
    latest = _latest(runs)
    parents = [latest[name] for name in job.parents if name in latest]
    first, id_ = parents[0], drafts.run_id(job.key, "after", *sorted(each.id for each in parents))
    inherited = {name: value for each in reversed(parents) for name, value in each.inherited.items()}
    for ancestor in reversed(graph.ancestors(job.key)):
        inherited |= latest[ancestor.name].parameters if ancestor.name in latest else {}
    declared = {name: value for name, value in inherited.items() if job.spec is None or name in job.spec.parameters}
    draft = drafts.draft(
        job,
        "After",
        id_,
        first.scheduled_time,
        now,
        requested_by=f"after {first.name}" if len(parents) == 1 else "its parents",
        parameters=declared,
        inherited={name: value for name, value in inherited.items() if name not in declared},
        scheduled_time=first.scheduled_time,
        root=first.root or first.id,
        root_time=first.origin_time,
        parents={each.job: ParentRun(run=each.name, run_id=each.id, data=each.report.data) for each in parents},
        event_depth=max(each.event_depth for each in parents),
    )
    if (end := _not_to_run(job, latest, {run.id: run for run in runs}, graph)) is None:
        return draft
    if end.reason in (Reason.INVALID_DEFINITION, Reason.JOB_NOT_FOUND):
        return lifecycle.finish(draft, Outcome(phase=Phase.REJECTED, reason=end.reason, message=end.message), now)
    if job.spec:
        draft = draft.with_parameters(job.spec.parameters | draft.parameters, job.spec)
    outcome = Outcome(phase=Phase.SKIPPED, reason=end.reason, message=end.message)
    skipped = lifecycle.finish(draft.but(definition=job.spec, labels=dict(job.meta.labels)), outcome, now)
    return skipped.but(blocker=end.blocker)


def _not_to_run(
    job: JobDefinition, latest: Mapping[str, Run], by_id: Mapping[str, Run], graph: JobGraph
) -> Wait | None:
    unsuccessful = [latest[name] for name in job.parents if name in latest and latest[name].phase != Phase.SUCCEEDED]
    if failed := next((each for each in unsuccessful if not had_nothing_to_do(each)), None):
        if failed.reason != Reason.PARENT_FAILED:
            return Wait(Reason.PARENT_FAILED, f"its parent {failed.name} ended {failed.phase}", failed.id)
        cause = by_id.get(failed.blocker or "")
        why = f", because {cause.name} ended {cause.phase}" if cause else ""
        return Wait(Reason.PARENT_FAILED, f"its parent {failed.name} was skipped{why}", failed.blocker)
    if unsuccessful:
        return Wait(Reason.PARENT_SKIPPED, f"its parent {unsuccessful[0].name} was skipped, as there was nothing to do")
    if problem := graph.problem(job.key):
        return Wait(Reason.INVALID_DEFINITION, f"JobDefinition {job.meta.name} is invalid: {problem}")
    absent = [name for name in job.parents if name not in latest]
    if undefined := [each.name for each in graph.missing_parents(job.key) if each.name in absent]:
        return Wait(Reason.JOB_NOT_FOUND, f"there is no JobDefinition for its parent {', '.join(undefined)}")
    if absent:
        message = f"its parent {', '.join(absent)} has no record in this chain. Run the root job to run the whole chain"
        return Wait(Reason.PARENT_FAILED, message)
    return None


def with_children(parent: Run, settled: Mapping[str, Run | None]) -> Run:
    """`settled` has the record of each child's job, or None for a job that no longer follows."""
    assert parent.outbox
    made = (settled.get(name) for name in parent.outbox.children)
    children = [ChildRun(job=each.job, run=each.name, run_id=each.id) for each in made if each]
    left = parent.outbox.but(children=[name for name in parent.outbox.children if name not in settled])
    return parent.but(children=[*parent.children, *children]).with_outbox(left)


def brief(run: Run) -> RunBody:
    """A record as it is shown in a list."""
    messages = [each.but(body="") for each in run.messages]
    events = [each.but(message="", commands=[], log_link=None) for each in run.events]
    parents = {name: each.but(data={}) for name, each in run.parents.items()}
    short = run.but(definition=None, messages=messages, events=events, parents=parents, report=run.report.but(lines=[]))
    return body_of(RunBody, short)


def view(run: Run, runs: Collection[Run]) -> Chain:
    """The chain from `run` on. `runs` are all the records of its chain."""
    ordered = sorted(({run.id: run} | {each.id: each for each in runs}).values(), key=lambda each: each.created_at)
    run = next(each for each in ordered if each.id == run.id)
    jobs = [run.job]
    for job in jobs if is_result(run) else ():
        jobs += {each.job: None for each in ordered if job in each.parents and each.job not in jobs}
    own = [each for each in ordered if each.job in jobs] if is_result(run) else [run]
    counted = _latest(own) | {each.job: each for each in own if not each.phase.final}
    latest = {run.job: run} | {each.job: counted[each.job] for each in own if each.job in counted}
    waiting = sorted(owed_children(own))
    ended = not waiting and all(each.phase.final for each in own)
    return Chain(
        runs=list(map(brief, ordered)),
        latest={job: each.id for job, each in latest.items()},
        waiting=waiting,
        result=_result(latest.values()) if ended else None,
    )


def _result(runs: Collection[Run]) -> Phase:
    if failed := next((each for each in runs if each.phase not in (Phase.SUCCEEDED, Phase.SKIPPED)), None):
        return failed.phase
    if any(each.reason == Reason.PARENT_FAILED for each in runs):
        return Phase.FAILED
    return Phase.SKIPPED if any(each.phase == Phase.SKIPPED for each in runs) else Phase.SUCCEEDED
