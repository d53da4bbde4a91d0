"""Commands that show jobs and runs: their state, why they wait, their records and their logs."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

from jobgate.cli import arguments, output
from jobgate.cli.arguments import AllNamespaces, argument, job_and_run_names, job_names
from jobgate.cli.session import Commands, Session, option
from jobgate.client.errors import (
    AccessDenied,
    InvalidRequest,
    JobError,
    JobNotFound,
    NotFound,
    RunNotFound,
    Unreachable,
)

if TYPE_CHECKING:
    from jobgate.client.client import Client
    from jobgate.client.views import GraphJob, JobView, RunView

commands = Commands()

_SUBJECT = "A job's name, or a run's name or id. If both exist, write job/NAME or run/NAME."
_EVENTS_SHOWN = 20
_RUN_OR_JOB = "A run's name or id, or a job for its latest run. If both exist, write run/NAME or job/NAME."


@commands.add()
def status(
    session: Session,
    name: Annotated[str | None, argument("JOB|RUN", _SUBJECT, job_and_run_names)] = None,
    selector: arguments.Selector = None,
    all_namespaces: AllNamespaces = False,
) -> None:
    """Show all jobs, one job, one run, or with -l the selected jobs and their latest runs."""
    from jobgate.cli import tables
    from jobgate.client.views import RunView

    client = session.client
    if name and all_namespaces:
        raise InvalidRequest("a name belongs to one namespace: use -n, not -A")
    if session.local_file:
        _say_if_stopped(session)
    if selector is not None:
        if name is not None:
            raise InvalidRequest("give either a name, or a selector with -l")
        _selected_status(session, selector)
        return
    subject = None if name is None else _subject(client, name)
    if isinstance(subject, RunView):
        subject = _with_url(client, subject)
        if not session.printed_as_data(subject):
            _print_run(client, subject)
        return
    jobs = [subject] if subject else client.jobs(all_namespaces=all_namespaces)
    found = [
        each for each in client.runs(all_namespaces=all_namespaces) if not subject or _job_of(each) == subject.name
    ]
    runs = [each for each in found if not each.hold and (subject or not each.phase.final)]
    holds = [each for each in found if each.hold and not each.phase.final]
    if not jobs:
        session.require_namespace()
    if session.printed_as_data({"jobs": jobs, "runs": runs, "holds": holds}):
        return
    if jobs:
        session.print_table([tables.job_row(job) for job in jobs], tables.OPTIONAL_COLUMNS)
    else:
        output.note(f"there are no jobs{session.scope}")
    if subject:
        _print_job(client, subject)
    if runs:
        output.say("")
        session.print_table([tables.run_row(run) for run in runs], tables.OPTIONAL_COLUMNS)
    if holds:
        output.say("")
        session.print_table([tables.hold_row(hold) for hold in holds], tables.OPTIONAL_COLUMNS)
    if any(job.status is None for job in jobs):
        output.note("no operator has looked at the jobs that show Unseen; check that the operator is running")


def _say_if_stopped(session: Session) -> None:
    from jobgate.local.file_client import FileClient

    if isinstance(session.client, FileClient) and session.client.scheduler_has_stopped():
        output.note(f"no Scheduler runs the jobs in {session.local_file}, so this is how the last one left them")


def _with_url(client: "Client", run: "RunView") -> "RunView":
    """A run that has only a record has no status with a URL, but its job's status shows where the console is."""
    from jobgate.resources import links

    if run.job_run is None:
        with suppress(JobError):
            if status := client.job(_job_of(run)).status:
                return run.but(url=links.run_url(links.console_of(status.url), run.namespace, run.run_id))
    return run


def _graph_around(client: "Client", job: str) -> list["GraphJob"]:
    # Someone who may read one job or run may lack the right to list the jobs.
    with suppress(AccessDenied, NotFound, InvalidRequest):
        return client.graph(job)
    return []


def _print_job(client: "Client", job: "JobView") -> None:
    from jobgate.cli import tables
    from jobgate.client.states import trigger_summary

    facts = tables.job_details(job, _graph_around(client, job.name))
    if any(facts.values()):
        output.say("")
        output.details(facts, trigger_summary(job).time_zone)


def _print_run(client: "Client", run: "RunView") -> None:
    from jobgate.cli import tables

    record, may_have_children = None, run.phase.final and not run.hold and not run.slice_start
    # Any other run is shown with no call to the operator.
    if run.events or (may_have_children and any(run.job in each.parents for each in _graph_around(client, run.job))):
        try:
            record = client.record(run)
        except (AccessDenied, Unreachable, RunNotFound) as error:
            output.note(f"its children and events are left out, since its record cannot be read: {error}")
    output.details(tables.run_details(run, record))
    if record and record.events:
        output.say("")
        output.table(list(map(tables.event_row, record.events[-_EVENTS_SHOWN:])))
        if len(record.events) > _EVENTS_SHOWN:
            output.note(f"showing the last {_EVENTS_SHOWN} of {len(record.events)} events")


def _job_of(run: "RunView") -> str:
    """A hold after a failure belongs to the job that failed."""
    return run.hold.after_failure.job if run.hold and run.hold.after_failure else run.job


def _selected_status(session: Session, selector: str) -> None:
    from jobgate.cli import many_runs, tables

    runs, chosen, without_records = session.client.selection(selector, all_namespaces=session.all_namespaces)
    jobs = [job for job in chosen.jobs.values() if chosen.selector.matches(job.labels)]
    if without_records:
        output.note(f"runs that have no JobRun are left out, since records cannot be read: {without_records}")
    if not jobs and not runs:
        session.require_namespace()
        output.note(f"no job or run matches {selector}{session.scope}")
    if session.printed_as_data({"jobs": jobs, "runs": runs}):
        return
    if jobs:
        session.print_table([tables.job_row(job) for job in jobs], tables.OPTIONAL_COLUMNS)
    if jobs and runs:
        output.say("")
    if runs:
        session.print_table([tables.run_row(run) for run in runs], tables.OPTIONAL_COLUMNS)
        many_runs.summary(session, selector, runs, with_failures=False)


@commands.add()
def why(session: Session, name: Annotated[str, argument("JOB|RUN", _SUBJECT, job_and_run_names)]) -> None:
    """Explain why a job or run is not running: what blocks it, what would unblock it, and what it waited for."""
    from jobgate.cli import tables
    from jobgate.client.states import worker_release_command
    from jobgate.client.views import RunView
    from jobgate.protocol.runs import Explanation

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
        output.say("")
        output.table(list(tables.chain_rows(answer, subject.namespace)))
    if answer.waits:
        omitted = f", without {answer.omitted_waits} from the middle of the list" if answer.omitted_waits else ""
        output.say("", f"Earlier waits{omitted}:")
        output.table(list(map(tables.wait_row, answer.waits)))
    if answer.commands:
        output.say("", "What you can do:", *(f"  {command}" for command in answer.commands))
        root = answer.chain[-1].namespace if answer.chain else None
        _name_other_users(client.in_namespace(root or subject.namespace), answer.commands)


def _name_other_users(client: "Client", commands: list[str]) -> None:
    """Names the pauses of other users. The operator cannot do this, because it sees a token and not the user."""
    from jobgate.core.scheduling.policies import undo_command

    with suppress(AccessDenied, Unreachable):
        for policy in client.policies():
            command = undo_command(policy.namespace, policy.spec)
            if command in commands and policy.is_of_another(client.user()):
                output.say(f"{policy.name} was made by {policy.maker}. To lift it too: {command} --all-users")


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
    from jobgate.client.states import job_state
    from jobgate.client.views import JobView

    if isinstance(subject, JobView):
        waiting = [each for each in client.runs(subject.name) if each.phase == "Queued"]
        if not waiting:
            message = subject.status and subject.status.message
            return f"{subject.name} is {job_state(subject)}" + (f": {message}" if message else "")
        subject = waiting[-1]
    return f"{subject.name} is {subject.phase}: {subject.message}"


@commands.add()
def history(
    session: Session,
    job: Annotated[str | None, argument("JOB", "Default: all jobs. hold:NAME lists JobHolds.", job_names)] = None,
    key: arguments.Key = None,
    selector: arguments.Selector = None,
    phases: Annotated[list[str] | None, option("--phase PHASE", "Such as Failed. May be repeated.")] = None,
    since: Annotated[str | None, option("--since TIME", "A time, or a duration before now.")] = None,
    until: Annotated[str | None, option("--until TIME", "A time, or a duration before now.")] = None,
    limit: Annotated[int, option("--limit N", "Show at most this many. 0 shows all.", min=0)] = 20,
    latest: Annotated[bool, option("--latest", "Only each job's latest finished run.")] = False,
    successful: Annotated[bool, option("--latest-success", "Only each job's latest success.")] = False,
    all_namespaces: AllNamespaces = False,
) -> None:
    """List the records of runs, newest first."""
    from jobgate.cli.tables import OPTIONAL_COLUMNS, record_row
    from jobgate.resources.run import Phase

    if latest or successful:
        if phases or since or until or key is not None or selector is not None or (latest and successful):
            raise InvalidRequest("--latest and --latest-success take no other filter than a job")
        records = session.client.latest_runs(job, successful=successful, all_namespaces=all_namespaces)
    else:
        known = {phase.lower(): phase for phase in Phase}
        if unknown := [each for each in phases or [] if each.lower() not in known]:
            raise InvalidRequest(f"--phase: {unknown[0]!r} is not one of {', '.join(Phase)}")
        found = session.client.history(
            job,
            phases=[known[each.lower()] for each in phases or []],
            since=arguments.instant("--since", since),
            until=arguments.instant("--until", until),
            key=key,
            selector=selector,
            limit=limit + 1 if limit else None,
            all_namespaces=all_namespaces,
        )
        records = list(found)
        if limit and len(records) > limit:
            output.note(f"showing the newest {limit}; --limit shows more")
            records = records[:limit]
    if_empty = f"no records match{session.scope}"
    session.print_list(records, record_row, if_empty, OPTIONAL_COLUMNS)


@commands.add()
def logs(
    session: Session,
    name: Annotated[str, argument("RUN|JOB", _RUN_OR_JOB, job_and_run_names)],
    key: arguments.Key = None,
    follow: Annotated[bool, option("--follow -f", "Continue until the run ends, including retries.")] = False,
    saved: Annotated[bool, option("--saved", "Print each attempt's saved log, and the reported lines.")] = False,
) -> None:
    """Print a run's log. The log comes from the pod, or from the record if the pod is gone."""
    if follow and (saved or session.wants_data):
        raise InvalidRequest("--follow cannot be used with --saved or -o")
    client = session.client
    view = _run_of(client, name, follow, key)
    lines, link = client.recorded_logs(view) if saved else client.logs(view, follow=follow), view.log_link
    if session.wants_data:
        session.print_result({"run": view.name, "log": "".join(lines)} | ({"logLink": link} if link else {}))
        return
    if view.hold:
        output.note(f"{view.name} is a hold, which has no log")
    elif view.attempt is None:
        output.note(f"{view.name} has not started. It is {view.phase}: {view.message}")
    try:
        output.log(lines)
        if follow:
            with suppress(JobError):
                link = client.status(view).log_link
    finally:
        # The link helps most when the log cannot be read.
        if link:
            output.note(f"the log in your log store: {link}")


def _run_of(client: "Client", text: str, follow: bool, key: str | None) -> "RunView":
    if text.startswith("run/"):
        if key is not None:
            raise InvalidRequest("--key chooses among the runs of a job, so it needs a job's name")
        return client.status(text.removeprefix("run/"))
    if text.startswith("job/") or key is not None:
        view = client.run_to_read(text.removeprefix("job/"), follow=follow, key=key)
    else:
        try:
            return client.status(text)
        except (RunNotFound, Unreachable) as no_run:
            try:
                view = client.run_to_read(text, follow=follow)
            except (JobNotFound, AccessDenied):
                raise no_run from None
    output.note(f"showing run {view.name} of job {view.job}, which is {view.phase}")
    return view
