"""Commands that start, follow and stop runs."""

import threading
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Literal, get_args

import typer

from jobgate.cli import arguments, exits, output
from jobgate.cli.session import Session, with_session
from jobgate.client.errors import InvalidRequest, JobError

if TYPE_CHECKING:
    from jobgate.client.client import Client
    from jobgate.client.views import RunView

commands = typer.Typer()

Priority = Literal["CheckPreconditions", "IgnorePreconditions", "ForceExecution"]
Wait = Annotated[bool, typer.Option("--wait", help="Wait for the end. The exit code says how it ended.")]
Follow = Annotated[bool, typer.Option("--follow", help="Wait, and print the log meanwhile.")]
# The log of a pod on a lost node never ends.
_WITHOUT_LAST_LINES = ("Released", "NodeLost")


@commands.command()
@with_session
def run(
    session: Session,
    job: Annotated[
        str | None,
        typer.Argument(
            metavar="JOB", help="With -f, needed only if the file has several.", autocompletion=arguments.job_names
        ),
    ] = None,
    file: Annotated[
        str | None,
        typer.Option("--filename", "-f", metavar="FILE", help="Apply the jobgate objects in it first. - is stdin."),
    ] = None,
    parameters: Annotated[
        list[str] | None, typer.Option("--parameter", "-p", metavar="NAME=VALUE", help="May be repeated.")
    ] = None,
    priority: Annotated[
        Priority, typer.Option(metavar="PRIORITY", help=f"From lowest to highest: {', '.join(get_args(Priority))}.")
    ] = "CheckPreconditions",
    start_by: Annotated[
        str | None, typer.Option(metavar="TIME", help="Never start later than this time, or this long from now.")
    ] = None,
    wait: Wait = False,
    follow: Follow = False,
    timeout: arguments.Timeout = None,
    answer_timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="Withdraw the request if no operator answers in this time.")
    ] = "30s",
) -> None:
    """Request a run of a job, and print the run's name."""
    needs = "--wait or --follow; to limit when the run may start, use --start-by"
    values, limit = arguments.pairs("-p", parameters or []), arguments.wait_limit(timeout, wait or follow, needs)
    latest = arguments.instant("--start-by", start_by, ahead=True)
    patience = arguments.duration("--answer-timeout", answer_timeout)
    _check_follow(session, follow)
    client = session.client
    if file is not None:
        client, job = _apply(session, file, job)
    if job is None:
        raise InvalidRequest("name a job, or a file with -f")
    view = client.submit(job, priority=priority, parameters=values, start_by=latest, answer_timeout=patience)
    _see_through(session, client, view, wait, follow, limit)


@commands.command()
@with_session
def rerun(
    session: Session,
    run: arguments.Run,
    parameters: Annotated[
        list[str] | None, typer.Option("--parameter", "-p", metavar="NAME=VALUE", help="Change one. May be repeated.")
    ] = None,
    priority: Annotated[Priority, typer.Option(metavar="PRIORITY", help="As for run.")] = "CheckPreconditions",
    wait: Wait = False,
    follow: Follow = False,
    timeout: arguments.Timeout = None,
) -> None:
    """Run a finished run again, with its parameters, tick, slice and messages. Prints the new run's name."""
    values = arguments.pairs("-p", parameters or [])
    limit = arguments.wait_limit(timeout, wait or follow, "--wait or --follow")
    _check_follow(session, follow)
    view = session.client.rerun(run, priority=priority, parameters=values)
    _see_through(session, session.client, view, wait, follow, limit)


def _see_through(
    session: Session, client: "Client", view: "RunView", wait: bool, follow: bool, limit: timedelta | None
) -> None:
    if not follow and not session.wants_data:
        output.say(view.name)
    if wait or follow:
        view = _wait(client, view, limit, follow)
    else:
        output.note(_progress(view))
    session.printed_as_data(view)
    raise typer.Exit(exits.of_phase(view.phase))


@commands.command()
@with_session
def wait(session: Session, run: arguments.Run, follow: Follow = False, timeout: arguments.Timeout = None) -> None:
    """Wait for a run to end. The exit code says how it ended."""
    _check_follow(session, follow)
    limit = arguments.duration("--timeout", timeout)
    view = _wait(session.client, session.client.status(run), limit, follow)
    session.printed_as_data(view)
    raise typer.Exit(exits.of_phase(view.phase))


@commands.command()
@with_session
def abort(
    session: Session,
    run: arguments.Run,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until the work has stopped.")] = False,
    timeout: arguments.Timeout = None,
) -> None:
    """Stop a run. Its hold lasts until the work has stopped."""
    limit = arguments.wait_limit(timeout, wait)
    view = session.client.abort(run)
    if wait:
        view = session.client.wait(view, limit)
    if not session.printed_as_data(view):
        output.say(_progress(view))


@commands.command()
@with_session
def release(
    session: Session,
    run: Annotated[
        str | None, typer.Argument(metavar="RUN", help="A run's name or id.", autocompletion=arguments.run_names)
    ] = None,
    *,
    worker: Annotated[
        str | None,
        typer.Option(
            metavar="ID", help="In place of RUN: free all that this worker holds.", autocompletion=arguments.worker_ids
        ),
    ] = None,
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="How you know that the work has stopped. It goes on each run's record.")
    ],
) -> None:
    """Free the holds of a run or a worker that shows NoEvidence. If its work still runs, others may now overlap it."""
    if run is not None and worker is None:
        view = session.client.release(run, reason)
        if not session.printed_as_data(view):
            output.say(_progress(view))
    elif worker is not None and run is None:
        before = session.client.release_worker(worker, reason)
        if not session.printed_as_data(before):
            output.say(f"released worker {before.identity.host} ({worker}), which held {', '.join(before.holding)}")
    else:
        raise InvalidRequest("give either a run, or a worker with --worker ID")


def _check_follow(session: Session, follow: bool) -> None:
    if follow and session.wants_data:
        raise InvalidRequest(f"--follow and -o {session.output} would mix on stdout; use --wait")


def _apply(session: Session, file: str, job: str | None) -> tuple["Client", str]:
    """The job to run, and a Client for its namespace."""
    from jobgate.client.manifests import OPERATORS_KINDS, read_manifests
    from jobgate.resources.kinds import JOB_DEFINITION

    content, source = arguments.file_content(file)
    manifests, others = read_manifests(content, source)
    for each in manifests:
        if session.namespace and each.kind.namespaced and each.namespace not in (None, session.namespace):
            raise InvalidRequest(
                f"{source} puts {each.kind.name} {each.name} in namespace {each.namespace}, not {session.namespace}"
            )
    defined = [each for each in manifests if each.kind == JOB_DEFINITION and job in (None, each.name)]
    if len(defined) > 1:
        raise InvalidRequest(f"{source} defines {', '.join(each.name for each in defined)}; name the one job to run")
    if not defined and job is None:
        raise InvalidRequest(f"{source} has no JobDefinition; name the job to run")

    client = session.client
    for each in client.apply(manifests):
        output.note(f"applied {each.kind.name} {each.name}")
    if foreign := [kind for kind in others if kind not in OPERATORS_KINDS]:
        output.note(f"left out, as they are not jobgate's: {', '.join(foreign)}")
    if written := [kind for kind in OPERATORS_KINDS if kind in others]:
        output.note(f"left out, as only the operator writes them: {', '.join(written)}")
    if defined:
        return client.in_namespace(defined[0].namespace or client.namespace), defined[0].name
    return client, job or ""


def _progress(view: "RunView") -> str:
    percent = f" {view.progress}%" if view.progress is not None and not view.phase.final else ""
    return f"{view.name} {view.phase}{percent}: {view.message}"


def _wait(client: "Client", first: "RunView", limit: timedelta | None, follow: bool) -> "RunView":
    def print_log() -> None:
        try:
            output.log(client.logs(first, follow=True))
        except (JobError, BrokenPipeError) as error:
            output.note(f"cannot show the log: {error}")

    printer = threading.Thread(target=print_log, daemon=True)
    if follow:
        printer.start()
    view, said = first, ""
    try:
        for view in client.watch(first, limit):
            if follow and view.phase.final and view.reason not in _WITHOUT_LAST_LINES:
                printer.join()
            if _progress(view) != said:
                output.note(said := _progress(view))
    except KeyboardInterrupt:
        output.note(f"{view.name} goes on. To stop it: jobgate abort {view.name} -n {view.namespace}")
        raise typer.Exit(130) from None
    return view
