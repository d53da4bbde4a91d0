"""Commands for whoever looks after an installation."""

from datetime import timedelta
from typing import Annotated

import typer

from jobgate.cli import arguments, exits, output
from jobgate.cli.session import AllNamespaces, Session, with_session

commands = typer.Typer()


@commands.command()
@with_session
def doctor(session: Session, all_namespaces: AllNamespaces = False) -> None:
    """Check the installation, and say how to fix what is wrong. Exits 11 on a problem."""
    findings = session.client.doctor(all_namespaces=all_namespaces)
    if not session.printed_as_data(findings):
        rows: list[dict[str, object]] = []
        for each in findings:
            rows.append({"RESULT": each.level, "CHECK": each.check, "DETAIL": each.message})
            if each.fix:
                rows.append({"RESULT": "", "CHECK": "", "DETAIL": f"Fix: {each.fix}"})
        output.table(rows)
        if not all_namespaces:
            output.note(f"holds and objects are those of namespace {session.client.namespace}; -A checks all")
    if any(each.level == "Problem" for each in findings):
        raise typer.Exit(exits.FOUND_PROBLEMS)


@commands.command()
@with_session
def audit(
    session: Session,
    since: Annotated[str, typer.Option(metavar="TIME", help="A time, or a duration back from now.")] = "7d",
    skew: Annotated[
        str, typer.Option(metavar="DURATION", help="How far clocks may differ. Shorter overlaps are passed over.")
    ] = "5s",
    all_namespaces: AllNamespaces = False,
) -> None:
    """Check the records and the holds against jobgate's promises. Exits 11 on a violation."""
    report = session.client.audit(
        since=arguments.instant("--since", since),
        skew=arguments.duration("--skew", skew) or timedelta(0),
        all_namespaces=all_namespaces,
    )
    if not (report.records or report.holds):
        session.require_namespace(all_namespaces)
    if not session.printed_as_data(report):
        if report.violations:
            output.table([{"CHECK": each.check, "JOB": each.job, "DETAIL": each.message} for each in report.violations])
        where = "all namespaces" if all_namespaces else f"namespace {session.client.namespace}"
        counts = f"records: {report.records}, holds: {report.holds}, violations: {len(report.violations)}"
        output.say(f"{where} since {output.when(report.since)}: {counts}")
        for each in report.unchecked:
            output.note(f"not checked: {each}")
    if report.violations:
        raise typer.Exit(exits.FOUND_PROBLEMS)


@commands.command()
@with_session
def cleanup(
    session: Session,
    only: Annotated[
        list[str] | None,
        typer.Option("--only-namespace", metavar="NAME", help="May be repeated; -n does the same. Default: all."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Go ahead although an operator may be running.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would change.")] = False,
) -> None:
    """After an uninstall, remove jobgate's finalizer from pods and JobWorkers, and delete pods behind its gate."""
    namespaces = [*(only or []), *([] if session.namespace is None else [session.namespace])]
    pods = session.client.cleanup(namespaces, force=force, dry_run=dry_run)
    if not session.printed_as_data(pods):
        if pods:
            output.table([{"NAMESPACE": each.namespace, "POD": each.name, "ACTION": each.action} for each in pods])
        else:
            output.note("no pod has jobgate's finalizer or gate")
    # As data, stdout is a list of pods and nothing else.
    tell = output.note if session.wants_data else output.say
    for worker in pods.workers:
        tell(f"JobWorker {worker.namespace}/{worker.name}: FinalizerRemoved")
    for cause in pods.denied:
        output.note(f"JobWorkers may still have the finalizer: {cause}")
    if dry_run:
        output.note("dry run: nothing was changed")
