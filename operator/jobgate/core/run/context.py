"""What a job is told about its run."""

from jobgate.core.model.records import Attempt, Run
from jobgate.protocol.context import RunContext


def context_of(run: Run, attempt: Attempt) -> RunContext:
    sized = run.spec.slices or run.spec.messages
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
        batch_size=sized.batch_size if sized else None,
        messages=run.messages if run.messages or run.spec.messages else None,
    )
