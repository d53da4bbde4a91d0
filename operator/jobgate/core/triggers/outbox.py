"""What a change of a record causes: its children and its events. They are stored in the same write as the change."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime

from jobgate.core.model import spans
from jobgate.core.model.graph import JobGraph
from jobgate.core.model.records import Outbox, Run, UnsentEvent
from jobgate.core.triggers import chains
from jobgate.core.triggers.messages import message_id
from jobgate.protocol.context import JobEvent
from jobgate.resources.keys import JobKey
from jobgate.resources.reasons import Reason
from jobgate.resources.run import FAILURES, Phase
from jobgate.resources.triggers import EventType

MAX_TEXT = 500


def subscribers(graph: JobGraph, type_: EventType, job_key: JobKey, labels: Mapping[str, str]) -> list[str]:
    others = (each for each in graph.subscribers(job_key.namespace) if each.key != job_key)
    return [each.meta.name for each in others if each.events and each.events.selects(type_, job_key.name, labels)]


def shortened(text: str) -> str:
    """It keeps both ends, since a traceback names its error last."""
    return text if len(text) <= MAX_TEXT else f"{text[: MAX_TEXT // 2]}...{text[3 - MAX_TEXT // 2 :]}"


def has_ended(before: Run | None, run: Run) -> bool:
    """`before` is the stored record that `run` replaces."""
    return chains.is_result(run) and not (before and before.phase.final)


def may_be_recovery(before: Run | None, run: Run, graph: JobGraph) -> bool:
    """Whether the earlier results are needed. A slice's first run repairs nothing."""
    is_success = has_ended(before, run) and run.phase == Phase.SUCCEEDED and run.trigger != "Slice"
    return is_success and bool(subscribers(graph, EventType.RECOVERED, run.job_key, run.labels))


def of_same_work(run: Run, earlier: Iterable[Run]) -> Run | None:
    """The first of these that has the run's range, or that has no slice if the run has none."""
    if run.slice is None:
        return next((each for each in earlier if each.slice is None), None)
    return next((each for each in earlier if each.slice and spans.overlap(each.slice, run.slice)), None)


def filled(before: Run | None, run: Run, graph: JobGraph, failure: Run | None, now: datetime) -> Run:
    """`failure` is the failed run that this success makes up for."""
    ended = has_ended(before, run)
    doubtful = run.reason == Reason.NO_EVIDENCE and not run.phase.final and (before and before.reason) != run.reason
    if not (ended or doubtful):
        return run
    outbox = run.outbox or Outbox()
    events = {each.event.id: each for each in outbox.events}
    for event in _events(run, failure, now) if graph.subscribers(run.namespace) else ():
        if names := subscribers(graph, event.type, run.job_key, run.labels):
            events[event.id] = UnsentEvent(event=event, subscribers=names)
    if children := chains.followers(run.job_key, graph) if ended else []:
        run = run.but(root=run.root or run.id, root_time=run.origin_time)
    return run.with_outbox(Outbox(children=children, events=list(events.values())))


def _events(run: Run, failure: Run | None, now: datetime) -> Iterator[JobEvent]:
    def event(type_: EventType, identity: object, message: str, *verbs: str) -> JobEvent:
        return JobEvent(
            id=message_id(run.namespace, type_, identity),
            type=type_,
            at=now,
            job=run.job,
            run=run.name,
            run_id=run.id,
            key=run.key,
            scheduled_time=run.scheduled_time,
            slice=run.slice,
            reason=run.reason,
            message=shortened(message),
            commands=[f"jobgate {verb} {run.name} -n {run.namespace}" for verb in verbs],
            log_link=run.log_link,
            from_event=run.event_depth > 0,
        )

    if run.phase in (*FAILURES, Phase.REJECTED) and run.event_depth < 2 and not run.hold:
        verbs = [*(["logs"] if run.attempts else []), *([] if run.workload else ["rerun"])]
        yield event(EventType.FAILED, run.id, run.message, *verbs)
    if run.event_depth:
        return
    if run.phase == Phase.SUCCEEDED and not run.hold:
        yield event(EventType.SUCCEEDED, run.id, run.message)
    if failure:
        # Two runs that succeed at once recover from the same failure, and must raise one event.
        yield event(EventType.RECOVERED, failure.id, f"it has succeeded after {failure.name} ended {failure.phase}")
    if not run.phase.final:
        yield event(EventType.NO_EVIDENCE, (run.id, run.launch), run.message, "why")
