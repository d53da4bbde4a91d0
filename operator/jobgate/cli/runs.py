"""Commands that start, follow and stop runs."""

import threading
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Literal, get_args

import typer

from jobgate.cli import arguments, exits, output
from jobgate.cli.arguments import argument, job_names, run_names, worker_ids
from jobgate.cli.session import Commands, Session, option
from jobgate.client.deadline import WaitLimit
from jobgate.client.errors import InvalidRequest, JobError
from jobgate.resources.reasons import Reason

if TYPE_CHECKING:
    from jobgate.client.client import Client
    from jobgate.client.views import RunView

commands = Commands()

Priority = Literal["CheckPreconditions", "IgnorePreconditions", "ForceExecution"]
_PRIORITIES = f"From lowest to highest: {', '.join(get_args(Priority))}."
PriorityOption = Annotated[Priority, option("--priority PRIORITY", _PRIORITIES)]
Parameters = Annotated[list[str] | None, option("--parameter -p NAME=VALUE", "Set a parameter. May be repeated.")]
Wait = Annotated[bool, option("--wait", "Wait for the end. The exit code says how it ended.")]
Follow = Annotated[bool, option("--follow", "Wait, and print the log while waiting.")]
ExitCode = Annotated[bool, option("--exit-code", "Wait, and exit with the job's own code if it fails.")]
Downstream = Annotated[
    bool, option("--downstream", "Wait for the jobs after it too. The exit code says how the whole chain ended.")
]
Each = Annotated[
    list[str] | None,
    option("--each NAME=VALUES", "One run for each value: NAME=A,B,C or NAME=@FILE, with one a line. @- is stdin."),
]
RunBatch = Annotated[
    str | None, option("--batch NAME", "Name the batch of --each. A value that has a run in it gets no other.")
]
# The log of a pod on a lost node never ends.
_WITHOUT_LAST_LINES = (Reason.RELEASED, Reason.NODE_LOST)


@commands.add()
def run(
    session: Session,
    job: Annotated[str | None, argument("JOB", "Optional if -f names a file with only one job.", job_names)] = None,
    file: Annotated[str | None, option("--filename -f FILE", "Apply its jobgate objects first. - is stdin.")] = None,
    parameters: Parameters = None,
    each: Each = None,
    run_batch: RunBatch = None,
    priority: PriorityOption = "CheckPreconditions",
    reason: arguments.ActionReason = None,
    start_by: Annotated[str | None, option("--start-by TIME", "Never start after this time or delay.")] = None,
    wait: Wait = False,
    follow: Follow = False,
    exit_code: ExitCode = False,
    downstream: Downstream = False,
    timeout: arguments.Timeout = None,
    answer_timeout: Annotated[
        str, option("--answer-timeout DURATION", "Withdraw the request if no operator answers in this time.")
    ] = "30s",
) -> None:
    """Request a run of a job, and print the run's name. With --each, request many, and print their batch's name."""
    wait = wait or exit_code
    needs = "--wait or --follow; to limit when the run may start, use --start-by"
    values, limit = arguments.pairs("-p", parameters or []), arguments.wait_limit(timeout, wait or follow, needs)
    latest = arguments.instant("--start-by", start_by, ahead=True)
    deadline = arguments.duration("--answer-timeout", answer_timeout)
    _check_follow(session, follow)
    _check_downstream(downstream, wait, follow, "--each" if each else None)
    each_values = _each_values(each or [], run_batch, file, follow or exit_code)
    if file is not None:
        job = _apply(session, file, job)
    if job is None:
        raise InvalidRequest("name a job, or a file with -f")
    if each_values:
        from jobgate.cli import many_runs
        from jobgate.client.checks import valid
        from jobgate.resources.run import JobRunSpec

        shared = valid(JobRunSpec, job=job, priority=priority, parameters=values, start_by=latest, reason=reason)
        many_runs.run_each(session, shared, each_values, run_batch, wait, limit, deadline)
        return
    _require_records(session, downstream)
    view = session.client.submit(
        job, priority=priority, parameters=values, start_by=latest, reason=reason, answer_timeout=deadline
    )
    _print_or_wait(session, view, wait, follow, exit_code, downstream, limit)


@commands.add()
def rerun(
    session: Session,
    run: arguments.Run = None,
    selector: arguments.Selector = None,
    parameters: Parameters = None,
    priority: PriorityOption = "CheckPreconditions",
    reason: arguments.ActionReason = None,
    wait: Wait = False,
    follow: Follow = False,
    exit_code: ExitCode = False,
    downstream: Downstream = False,
    timeout: arguments.Timeout = None,
) -> None:
    """Run a finished run again, with its parameters, tick, slice, messages and parents. Prints the new run's name.

    With -l, run again each selected job and key whose latest run did not succeed.
    """
    wait = wait or exit_code
    values = arguments.pairs("-p", parameters or [])
    limit = arguments.wait_limit(timeout, wait or follow, "--wait or --follow")
    _check_follow(session, follow)
    _check_downstream(downstream, wait, follow, None if selector is None else "-l")
    if run is None or selector is not None:
        selector = _only_selector(run, selector, follow or exit_code)
        from jobgate.cli import many_runs

        many_runs.rerun(session, selector, priority, values, reason, wait, limit)
        return
    _require_records(session, downstream)
    view = session.client.rerun(run, priority=priority, parameters=values, reason=reason)
    _print_or_wait(session, view, wait, follow, exit_code, downstream, limit)


def _print_or_wait(
    session: Session,
    view: "RunView",
    wait: bool,
    follow: bool,
    exit_code: bool,
    downstream: bool,
    limit: timedelta | None,
) -> None:
    if not follow and not session.wants_data:
        output.say(view.name)
    if wait or follow:
        raise typer.Exit(_await_result(session, view, follow, exit_code, downstream, limit))
    output.note(_progress(view))
    session.print_result(view)
    raise typer.Exit(exits.of_phase(view.phase))


def _await_result(
    session: Session, view: "RunView", follow: bool, exit_code: bool, downstream: bool, limit: timedelta | None
) -> int:
    """Returns the exit code."""
    deadline = WaitLimit(limit)
    if downstream and view.reason == Reason.UNSEEN:
        # Only its status says whether the run is a slice.
        output.note(_progress(view))
        view = next(each for each in session.client.watch(view, deadline.left) if each.reason != Reason.UNSEEN)
    if downstream and not view.slice_start:
        from jobgate.cli.downstream import wait_for_chain

        return wait_for_chain(session, view, deadline, exit_code)
    view = _wait(session.client, view, deadline.left, follow)
    session.print_result(view)
    if downstream and view.ok and view.slice_start and view.slice_end:
        from jobgate.cli.downstream import wait_for_slices

        return wait_for_slices(session, view.job, [(view.slice_start, view.slice_end)], deadline)
    return exits.of_job(view.phase, view.exit_code if exit_code else None)


@commands.add()
def wait(
    session: Session,
    run: arguments.Run = None,
    selector: arguments.Selector = None,
    follow: Follow = False,
    exit_code: ExitCode = False,
    downstream: Downstream = False,
    timeout: arguments.Timeout = None,
) -> None:
    """Wait for a run to end, or with -l for many. The exit code says how it ended."""
    _check_follow(session, follow)
    _check_downstream(downstream, True, follow, None if selector is None else "-l")
    limit = arguments.duration("--timeout", timeout)
    if run is None or selector is not None:
        selector = _only_selector(run, selector, follow or exit_code)
        from jobgate.cli import many_runs

        many_runs.wait(session, selector, limit)
        return
    raise typer.Exit(_await_result(session, session.client.status(run), follow, exit_code, downstream, limit))


@commands.add()
def abort(
    session: Session,
    run: arguments.Run = None,
    selector: arguments.Selector = None,
    reason: arguments.ActionReason = None,
    wait: Annotated[bool, option("--wait", "Wait until the work has stopped.")] = False,
    timeout: arguments.Timeout = None,
) -> None:
    """Stop a run, or with -l many. A run's hold lasts until the work has stopped."""
    limit = arguments.wait_limit(timeout, wait)
    if run is None or selector is not None:
        selector = _only_selector(run, selector)
        from jobgate.cli import many_runs

        many_runs.abort(session, selector, reason, wait, limit)
        return
    view = session.client.abort(run, reason=reason)
    if wait:
        view = session.client.wait(view, limit)
    session.print_result(view, _progress(view))


@commands.add()
def release(
    session: Session,
    run: Annotated[str | None, argument("RUN", "A run's name or id.", run_names)] = None,
    *,
    worker: Annotated[
        str | None,
        option("--worker ID", "Free all holds of this worker, in place of a run's.", autocompletion=worker_ids),
    ] = None,
    reason: Annotated[
        str, option("--reason TEXT", "How you know that the work has stopped. It is saved in each run's record.")
    ],
) -> None:
    """Free the holds of a run or a worker that shows NoEvidence. If its work still runs, others may now overlap it."""
    if run is not None and worker is None:
        view = session.client.release(run, reason)
        session.print_result(view, _progress(view))
    elif worker is not None and run is None:
        before = session.client.release_worker(worker, reason)
        held = ", ".join(before.holding)
        session.print_result(before, f"released worker {before.identity.host} ({worker}), which held {held}")
    else:
        raise InvalidRequest("give either a run, or a worker with --worker ID")


def _only_selector(run: str | None, selector: str | None, needs_one_run: bool = False) -> str:
    if run is not None or selector is None:
        raise InvalidRequest("give either a run, or a selector with -l")
    if needs_one_run:
        raise InvalidRequest("--follow and --exit-code are for one run, so they cannot be used with -l")
    return selector


def _each_values(
    each: list[str], run_batch: str | None, file: str | None, needs_one_run: bool
) -> tuple[str, list[str]] | None:
    if not each:
        if run_batch is not None:
            raise InvalidRequest("--batch requires --each")
        return None
    from jobgate.cli.each import read_each

    if len(each) > 1:
        raise InvalidRequest("--each may be given only once")
    if needs_one_run:
        raise InvalidRequest("--follow and --exit-code are for one run, so they cannot be used with --each")
    if file == "-" and each[0].partition("=")[2] == "@-":
        raise InvalidRequest("-f and --each cannot both read stdin")
    return read_each(each[0])


def _check_follow(session: Session, follow: bool) -> None:
    if follow and session.wants_data:
        raise InvalidRequest(f"--follow and -o {session.output} would mix on stdout; use --wait")


def _check_downstream(downstream: bool, wait: bool, follow: bool, many: str | None) -> None:
    for wrong, why in (
        (many, f"--downstream waits for one run's chain, so it cannot be used with {many}"),
        (follow, "--follow prints one run's log, so it cannot be used with --downstream"),
        (not wait, "--downstream requires --wait"),
    ):
        if downstream and wrong:
            raise InvalidRequest(f"{why}. The jobs after a run start with or without --downstream")


def _require_records(session: Session, downstream: bool) -> None:
    if downstream:
        from jobgate.cli.downstream import require_records

        require_records(session)


def _apply(session: Session, file: str, job: str | None) -> str | None:
    """Applies the file, and returns the job to run. The session changes to that job's namespace."""
    from jobgate.client.manifests import OPERATORS_KINDS, read_manifests
    from jobgate.resources.kinds import JOB_DEFINITION

    content, source = arguments.file_content(file)
    manifests, others = read_manifests(content, source)
    for each in manifests:
        if session.namespace and each.kind.namespaced and each.namespace not in (None, session.namespace):
            title = f"{each.kind.name} {each.name}"
            raise InvalidRequest(f"{source} puts {title} in namespace {each.namespace}, not {session.namespace}")
    defined = [each for each in manifests if each.kind == JOB_DEFINITION and job in (None, each.name)]
    if len(defined) > 1:
        raise InvalidRequest(f"{source} defines {', '.join(each.name for each in defined)}; name the one job to run")
    if not defined and job is None:
        raise InvalidRequest(f"{source} has no JobDefinition; name the job to run")

    client = session.client
    for each in client.apply(manifests):
        output.note(f"applied {each.kind.name} {each.name}")
    if foreign := [kind for kind in others if kind not in OPERATORS_KINDS]:
        output.note(f"left out, because they are not jobgate's: {', '.join(foreign)}")
    if written := [kind for kind in OPERATORS_KINDS if kind in others]:
        output.note(f"left out, because only the operator writes them: {', '.join(written)}")
    if defined:
        session.client = client.in_namespace(defined[0].namespace or client.namespace)
    return defined[0].name if defined else job


def _progress(view: "RunView") -> str:
    percent = f" {view.progress}%" if view.progress is not None and not view.phase.final else ""
    return f"{view.name} {view.phase}{percent}: {view.message}"


def _wait(client: "Client", first: "RunView", seconds: float, follow: bool) -> "RunView":
    def print_log() -> None:
        try:
            output.log(client.logs(first, follow=True))
        except (JobError, BrokenPipeError) as error:
            output.note(f"cannot show the log: {error}")

    printer = threading.Thread(target=print_log, daemon=True)
    if follow:
        printer.start()
    view, printed = first, ""
    try:
        for view in client.watch(first, seconds):
            if follow and view.phase.final and view.reason not in _WITHOUT_LAST_LINES:
                printer.join()
            if _progress(view) != printed:
                output.note(printed := _progress(view))
    except KeyboardInterrupt:
        output.note(f"{view.name} continues. To stop it: jobgate abort {view.name} -n {view.namespace}")
        raise typer.Exit(exits.INTERRUPTED) from None
    return view
