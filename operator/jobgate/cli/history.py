"""Commands that read what happened."""

from typing import TYPE_CHECKING, Annotated

import typer

from jobgate.cli import arguments, output
from jobgate.cli.session import AllNamespaces, Session, with_session
from jobgate.cli.status import show_runs
from jobgate.client.errors import AccessDenied, InvalidRequest, JobNotFound, RunNotFound, Unreachable

if TYPE_CHECKING:
    from jobgate.client.client import Client
    from jobgate.client.views import RunView

commands = typer.Typer()


@commands.command()
@with_session
def history(
    session: Session,
    job: Annotated[
        str | None, typer.Argument(metavar="JOB", help="Default: all jobs.", autocompletion=arguments.job_names)
    ] = None,
    phases: Annotated[
        list[str] | None, typer.Option("--phase", metavar="PHASE", help="Such as Failed. May be repeated.")
    ] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="A time, or a duration back from now.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="A time, or a duration back from now.")] = None,
    limit: Annotated[int, typer.Option(min=0, metavar="N", help="Show at most this many. 0 shows all.")] = 20,
    latest: Annotated[bool, typer.Option("--latest", help="Only each job's latest finished run.")] = False,
    successful: Annotated[bool, typer.Option("--latest-success", help="Only each job's latest success.")] = False,
    all_namespaces: AllNamespaces = False,
) -> None:
    """List the records of runs, newest first."""
    from jobgate.client.views import RunView
    from jobgate.resources.run import Phase

    if latest or successful:
        if phases or since or until or (latest and successful):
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
            limit=limit + 1 if limit else None,
            all_namespaces=all_namespaces,
        )
        records = list(found)
        if limit and len(records) > limit:
            output.note(f"showing the newest {limit}; --limit shows more")
            records = records[:limit]
    if not records:
        session.require_namespace(all_namespaces)
    if session.printed_as_data(records):
        return
    if records:
        show_runs(list(map(RunView.of_record, records)), all_namespaces)
    else:
        output.note(f"no records match{session.scope(all_namespaces)}")


@commands.command()
@with_session
def logs(
    session: Session,
    name: Annotated[
        str,
        typer.Argument(
            metavar="RUN|JOB",
            help="A run's name or id, or a job for its latest run. If both exist, write run/NAME or job/NAME.",
            autocompletion=arguments.job_and_run_names,
        ),
    ],
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the run ends, through retries.")] = False,
    saved: Annotated[
        bool, typer.Option("--saved", help="Print what the record keeps: each attempt's tail, and reported lines.")
    ] = False,
) -> None:
    """Print a run's log. It comes from its pod, or from the record once the pod is gone."""
    if follow and (saved or session.wants_data):
        raise InvalidRequest("--follow goes with neither --saved nor -o")
    client = session.client
    view = _run_of(client, name, follow)
    lines = client.recorded_logs(view) if saved else client.logs(view, follow=follow)
    if session.wants_data:
        session.printed_as_data({"run": view.name, "log": "".join(lines)})
        return
    if view.attempt is None:
        output.note(f"{view.name} has not started. It is {view.phase}: {view.message}")
    output.log(lines)


def _run_of(client: "Client", text: str, follow: bool) -> "RunView":
    if text.startswith("run/"):
        return client.status(text.removeprefix("run/"))
    if text.startswith("job/"):
        view = client.run_to_read(text.removeprefix("job/"), follow=follow)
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
