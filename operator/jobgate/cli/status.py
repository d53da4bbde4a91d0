"""Commands that say how things stand, and why."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from jobgate.cli import arguments, facts, output
from jobgate.cli.session import AllNamespaces, Session, with_session
from jobgate.client.errors import AccessDenied, InvalidRequest, JobNotFound, NotFound, RunNotFound, Unreachable

if TYPE_CHECKING:
    from jobgate.client.client import Client
    from jobgate.client.views import JobView, RunView
    from jobgate.tools.doctor import RunState

commands = typer.Typer()

_SUBJECT = "A job's name, or a run's name or id. If both exist, write job/NAME or run/NAME."


@commands.command()
@with_session
def status(
    session: Session,
    name: Annotated[
        str | None, typer.Argument(metavar="JOB|RUN", help=_SUBJECT, autocompletion=arguments.job_and_run_names)
    ] = None,
    all_namespaces: AllNamespaces = False,
) -> None:
    """Show all jobs, one job, or one run."""
    from jobgate.client.views import RunView

    client = session.client
    if name and all_namespaces:
        raise InvalidRequest("a name belongs to one namespace: use -n, not -A")
    subject = None if name is None else _subject(client, name)
    if isinstance(subject, RunView):
        if not session.printed_as_data(subject):
            _show_run(subject)
        return
    jobs = [subject] if subject else client.jobs(all_namespaces=all_namespaces)
    runs = client.runs(subject.name) if subject else client.runs(all_namespaces=all_namespaces)
    runs = [each for each in runs if subject or not each.phase.final]
    if not jobs:
        session.require_namespace(all_namespaces)
    if session.printed_as_data({"jobs": jobs, "runs": runs}):
        return
    if jobs:
        output.table(_without_empty([_where(job, all_namespaces) | _job_row(job) for job in jobs], "TRIGGER", "SPEED"))
    else:
        output.note(f"there are no jobs{session.scope(all_namespaces)}")
    if subject and (trigger := facts.trigger_facts(subject)):
        output.say("")
        output.details(trigger)
    if runs:
        output.say("")
        show_runs(runs, all_namespaces)
    if any(job.status is None for job in jobs):
        output.note("no operator has looked at the jobs that show Unseen; is it running?")


@commands.command()
@with_session
def why(
    session: Session,
    name: Annotated[str, typer.Argument(metavar="JOB|RUN", help=_SUBJECT, autocompletion=arguments.job_and_run_names)],
) -> None:
    """Say why it is not running. Shows the chain to the root blocker, and what would unblock it."""
    from jobgate.client.views import RunView
    from jobgate.protocol.runs import Explanation
    from jobgate.tools.doctor import worker_release_command

    client = session.client
    subject = _subject(client, name)
    try:
        answer = client.why_run(subject) if isinstance(subject, RunView) else client.why_job(subject.name)
    except (AccessDenied, RunNotFound) as error:
        command = worker_release_command(subject) if isinstance(subject, RunView) else None
        answer = Explanation(summary=_summary(client, subject), commands=[command] if command else [])
        output.note(f"this is its status only, without the chain: {error}")
    if session.printed_as_data(answer):
        return
    output.say(answer.summary)
    if answer.position:
        output.say(f"Place in line: {answer.position}")
    if len(answer.chain) > 1:
        rows: list[dict[str, object]] = [
            {
                "": "waits for" if number else "",
                "RUN": link.name if link.namespace in (None, subject.namespace) else f"{link.namespace}/{link.name}",
                "PHASE": link.phase,
                "REASON": _reason(link),
                "MESSAGE": link.message,
            }
            for number, link in enumerate(answer.chain)
        ]
        if answer.omitted:
            rows.insert(-1, dict.fromkeys(rows[0], "") | {"": "waits for", "RUN": f"({answer.omitted} more)"})
        output.say("")
        output.table(rows)
    if answer.commands:
        output.say("")
        output.say("What you can do:")
        for command in answer.commands:
            output.say(f"  {command}")
        root = answer.chain[-1].namespace if answer.chain else None
        _name_other_users(client.in_namespace(root or subject.namespace), answer.commands)


def _name_other_users(client: "Client", commands: list[str]) -> None:
    """The operator cannot tell whose pause a command would leave, since it sees a token and not the user."""
    from jobgate.core.scheduling.policies import undo_command

    with suppress(AccessDenied, Unreachable):
        for policy in client.policies():
            command = undo_command(policy.namespace, policy.spec)
            if command in commands and policy.is_of_another(client.user()):
                output.say(f"{policy.name} was made by {policy.made_by}. To lift it too: {command} --all-users")


def show_runs(runs: Sequence["RunView"], all_namespaces: bool) -> None:
    rows: list[dict[str, object]] = [
        _where(run, all_namespaces)
        | {
            "RUN": run.name,
            "JOB": run.job,
            "FOR": facts.work_of(run),
            "PHASE": run.phase,
            "REASON": _reason(run),
            "WHEN": output.ago(run.finished_at or run.started_at or run.created_at),
            "TOOK": run.duration,
            "ITEMS": run.items,
            "SPEED": output.speed(run.items_per_second),
            "MESSAGE": run.message,
        }
        for run in runs
    ]
    output.table(_without_empty(rows, "FOR", "ITEMS", "SPEED"))


def _reason(run: "RunState") -> str:
    """NoEvidence alone would read as a stuck hold of the run's own."""
    from jobgate.tools.doctor import waits_for_worker

    return f"{run.reason} (waits for a worker)" if waits_for_worker(run) else run.reason


def _without_empty(rows: list[dict[str, object]], *columns: str) -> list[dict[str, object]]:
    empty = {column for column in columns if not any(row[column] for row in rows)}
    return [{title: cell for title, cell in row.items() if title not in empty} for row in rows]


def _subject(client: "Client", text: str) -> "JobView | RunView":
    if text.startswith("job/"):
        return client.job(text.removeprefix("job/"))
    if text.startswith("run/"):
        return client.status(text.removeprefix("run/"))
    with suppress(JobNotFound, AccessDenied):
        return client.job(text)
    try:
        return client.status(text)
    except RunNotFound as error:
        raise NotFound(f"there is no job {text}, and {error}") from None


def _summary(client: "Client", subject: "JobView | RunView") -> str:
    from jobgate.client.views import JobView

    if isinstance(subject, JobView):
        waiting = [each for each in client.runs(subject.name) if each.phase == "Queued"]
        if not waiting:
            row = _job_row(subject)
            return f"{subject.name} is {row['STATE']}" + (f": {row['MESSAGE']}" if row["MESSAGE"] else "")
        subject = waiting[-1]
    return f"{subject.name} is {subject.phase}: {subject.message}"


def _where(view: "JobView | RunView", all_namespaces: bool) -> dict[str, object]:
    return {"NAMESPACE": view.namespace} if all_namespaces else {}


def _job_row(job: "JobView") -> dict[str, object]:
    status = job.status
    return {
        "JOB": job.name,
        "STATE": status.state if status else "Unseen",
        "TRIGGER": facts.trigger_in_brief(job),
        "RUNNING": status and status.running,
        "QUEUED": status and status.queued,
        "LAST RESULT": status and status.last_result,
        "LAST SUCCESS": status and output.ago(status.last_success_at),
        "SPEED": status and output.speed(status.items_per_second),
        "MESSAGE": status and status.message,
    }


def _show_run(run: "RunView") -> None:
    output.details(
        {
            "Run": run.name,
            "Id": run.run_id,
            "Job": f"{run.namespace}/{run.job}",
            "For": facts.work_of(run),
            "Phase": run.phase,
            "Reason": _reason(run),
            "Message": run.message,
            "Priority": run.priority,
            **{f"Parameter {name}": value for name, value in run.parameters.items()},
            "Requested by": run.requested_by,
            "Created": output.when(run.created_at),
            "Started": output.when(run.started_at),
            "Finished": output.when(run.finished_at),
            "Took": run.duration,
            "Attempt": run.attempt,
            "Pod": run.pod,
            "Node": run.node,
            "Step": run.step,
            "Exit code": run.exit_code,
            "Progress": None if run.progress is None else f"{run.progress}%",
            "Items": run.items,
            "Speed": output.speed(run.items_per_second),
            "Result": run.result,
            **{f"Data {name}": value for name, value in (run.data or {}).items()},
        }
    )
