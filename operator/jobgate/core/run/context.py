"""What a job is told about its run."""

from jobgate.core.model.records import Attempt, Run
from jobgate.core.triggers.registry import trigger_of
from jobgate.protocol.context import RunContext
from jobgate.resources.logs import DEFAULT_LOG_BYTES


def context_of(run: Run, attempt: Attempt) -> RunContext:
    return RunContext(
        namespace=run.namespace,
        job=run.job,
        run=run.name,
        run_id=run.id,
        attempt=attempt.number,
        priority=run.priority,
        fencing_token=attempt.token,
        trigger=run.trigger,
        parameters=run.parameters,
        data=run.report.data,
        scheduled_time=run.scheduled_time,
        slice_start=run.slice[0] if run.slice else None,
        slice_end=run.slice[1] if run.slice else None,
        parents=run.parents or None,
        root=run.root,
        root_time=run.root_time,
        event_depth=run.event_depth or None,
        log_bytes=None if run.log_bytes == DEFAULT_LOG_BYTES else run.log_bytes,
        **{"messages": run.messages or None, "events": run.events or None, **trigger_of(run.spec).context_fields(run)},
    )
