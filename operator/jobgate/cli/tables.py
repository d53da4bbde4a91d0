"""How jobs, runs and workers are printed. It is slow to import, so commands import it only when they run."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from jobgate.cli import output
from jobgate.client import states
from jobgate.client.selection import value_of
from jobgate.client.views import GraphJob, JobView, RunView
from jobgate.client.words import some_of
from jobgate.core.executors.freeing_holds import release_worker_command
from jobgate.core.model.records import Run
from jobgate.protocol.context import JobEvent
from jobgate.protocol.records import WaitBody
from jobgate.protocol.runs import Explanation
from jobgate.protocol.workers import WorkerBody
from jobgate.resources.run_batches import RUN_BATCH_LABEL

OPTIONAL_COLUMNS = ("TRIGGER", "KEY", "FOR", "CHILDREN", "ITEMS", "SPEED")


def job_row(job: JobView) -> output.Row:
    status, gap, state = job.status, states.not_enforced(job), states.job_state(job)
    late = "Late" if states.lateness(job) else None
    return {
        "NAMESPACE": job.namespace,
        "JOB": job.name,
        "STATE": ", ".join(dict.fromkeys(filter(None, (state, late, gap and "NotEnforced")))),
        "TRIGGER": status and ", ".join(filter(None, (status.trigger, states.trigger_summary(job).progress))),
        "RUNNING": status and status.running,
        "QUEUED": status and status.queued,
        "LAST RESULT": status and status.last_result,
        "LAST SUCCESS": status and output.ago(status.last_success_at),
        "SPEED": status and output.speed(status.items_per_second),
        "MESSAGE": status and "; ".join(dict.fromkeys(filter(None, (status.message, gap)))),
    }


def job_details(job: JobView, graph: Sequence[GraphJob]) -> output.Row:
    """`graph` is the graph around the job."""
    trigger, late = states.trigger_summary(job), states.lateness(job)
    children = [each.name for each in graph if job.name in each.parents]
    subscribers = [each.name for each in graph if job.name in (each.events_from or ())]
    return {
        "Schedule": trigger.schedule,
        **trigger.facts,
        "Children": ", ".join(children),
        "Events go to": ", ".join(subscribers),
        "Late after": job.spec and job.spec.late_after and output.briefly(job.spec.late_after),
        "Late since": late and late.since,
        "Late because": late and late.message,
        "Console": job.status and job.status.url,
    }


def record_row(run: Run) -> output.Row:
    return run_row(RunView.of_record(run), [each.job for each in run.children])


def run_row(run: RunView, children: Sequence[str] = ()) -> output.Row:
    return {
        "NAMESPACE": run.namespace,
        "RUN": run.name,
        "JOB": run.job,
        "KEY": value_of(run),
        "FOR": states.run_origin(run).work,
        "CHILDREN": some_of(children, 2),
        "PHASE": run.phase,
        "REASON": _reason(run),
        "WHEN": output.ago(run.finished_at or run.started_at or run.created_at),
        "TOOK": run.duration,
        "ITEMS": run.items,
        "SPEED": output.speed(run.items_per_second),
        "MESSAGE": run.message,
    }


def hold_row(run: RunView) -> output.Row:
    return {
        "NAMESPACE": run.namespace,
        "HOLD": run.name,
        "JOB": run.job,
        "KEY": run.key,
        "PHASE": run.phase,
        "REASON": _reason(run),
        "SINCE": output.ago(run.started_at or run.created_at),
        "BY": run.requested_by,
        "WHY": _why_held(run),
    }


def _why_held(run: RunView) -> str | None:
    if run.hold and (failed := run.hold.after_failure):
        return f"{failed.run} did not succeed"
    return run.hold.reason if run.hold else None


def event_row(event: JobEvent) -> output.Row:
    return {
        "EVENT": event.type,
        "JOB": event.job,
        "RUN": event.run,
        "WHEN": output.ago(event.at),
        "MESSAGE": event.message,
    }


def run_details(run: RunView, record: Run | None = None) -> output.Row:
    """Only the record has the children."""
    process = run.hold.process if run.hold else None
    return {
        "Run": run.name,
        "Id": run.run_id,
        "Console": run.url,
        "Job": f"{run.namespace}/{run.job}",
        "Key": run.key,
        "Batch": run.request_labels.get(RUN_BATCH_LABEL),
        "For": states.run_origin(run.but(parents=None)).work,
        "Parents": ", ".join(run.parents or ()),
        "Children": record and ", ".join(each.run for each in record.children),
        "Children to come": record and record.outbox and ", ".join(record.outbox.children),
        "Phase": run.phase,
        "Reason": _reason(run),
        "Message": run.message,
        "Priority": run.priority,
        **{f"Parameter {name}": value for name, value in run.parameters.items()},
        "Requested by": run.requested_by,
        "Shared": "yes" if run.hold and run.hold.shared else None,
        "Process": process and f"{process.pid} on {process.host}",
        "Fencing token": run.token,
        "Created": run.created_at,
        "Started": run.started_at,
        "Finished": run.finished_at,
        "Took": run.duration,
        "Longest wait": run.longest_wait and f"{run.longest_wait.duration}, {run.longest_wait.message}",
        "Attempt": run.attempt,
        "Pod": run.pod,
        "Node": run.node,
        "Log": run.log_link,
        "Step": run.step,
        "Exit code": run.exit_code,
        "Progress": None if run.progress is None else f"{run.progress}%",
        "Items": run.items,
        "Speed": output.speed(run.items_per_second),
        "Result": run.result,
        **{f"Data {name}": value for name, value in (run.data or {}).items()},
    }


def chain_rows(answer: Explanation, namespace: str) -> Iterator[output.Row]:
    for number, run in enumerate(answer.chain):
        if answer.omitted and run is answer.chain[-1]:
            yield {"": "waits for", "RUN": f"({answer.omitted} more)"}
        name = run.name if run.namespace in (None, namespace) else f"{run.namespace}/{run.name}"
        relation = "waits for" if number else ""
        yield {"": relation, "RUN": name, "PHASE": run.phase, "REASON": _reason(run), "MESSAGE": run.message}


def wait_row(wait: WaitBody) -> output.Row:
    return {
        "FROM": output.when(wait.from_),
        "WAITED": wait.until and output.briefly(wait.until - wait.from_),
        "REASON": wait.reason,
        "MESSAGE": wait.message,
    }


def _reason(run: states.AnyRun) -> str:
    """Without the remark, a user would think that the run's own hold is stuck."""
    return f"{run.reason} (waits for a worker)" if states.waits_for_worker(run) else run.reason


def worker_row(worker: WorkerBody) -> output.Row:
    identity, totals = worker.identity, worker.totals
    return {
        "NAMESPACE": worker.namespace,
        "APP": identity.app,
        "ID": identity.id,
        "HOST": identity.host,
        "PID": identity.pid,
        "VERSION": identity.version,
        "STATE": states.worker_state(worker, datetime.now(UTC)),
        "SEEN": output.ago(worker.last_seen),
        "BUSY": f"{worker.busy}/{identity.slots}",
        "RUNS": totals.runs,
        "ERRORS": totals.errors,
        "ITEMS": totals.items,
        "SPEED": output.speed(worker.speed or None),
        "HOLDING": ", ".join(worker.holding) or "-",
        "JOBS": ", ".join(identity.jobs),
    }


def print_worker_problems(worker: WorkerBody) -> None:
    """They go below the table, which is too wide for a column of sentences."""
    id_ = worker.identity.id
    if worker.no_evidence:
        command = release_worker_command(worker.namespace, id_)
        output.say("", f"{id_}: {worker.no_evidence}. Once you know that it has stopped: {command}")
    if worker.problem:
        output.say("", f"{id_}: {worker.problem}")
