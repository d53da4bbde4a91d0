"""Commands that pause jobs and exclude nodes."""

from typing import TYPE_CHECKING, Annotated

import typer

from jobgate.cli import arguments, exits, output
from jobgate.cli.session import AllNamespaces, Session, with_session
from jobgate.client.errors import InvalidRequest

if TYPE_CHECKING:
    from jobgate.client.views import JobView, Lifted, PolicyView

commands = typer.Typer()

Jobs = Annotated[
    list[str] | None, typer.Argument(metavar="JOB...", help="The jobs, by name.", autocompletion=arguments.job_names)
]
Node = Annotated[
    str, typer.Argument(metavar="NODE", help="A node's name, or the host of a worker outside the cluster.")
]
AllUsers = Annotated[bool, typer.Option("--all-users", help="Also undo what other users made.")]
For = Annotated[str | None, typer.Option("--for", metavar="DURATION", help="End by itself after this long.")]
ReasonOption = Annotated[str | None, typer.Option(metavar="TEXT", help="Shown on every run that this holds back.")]


@commands.command()
@with_session
def pause(
    session: Session,
    jobs: Jobs = None,
    everything: Annotated[bool, typer.Option("--all", help="Every job in the namespace, or with -A in all.")] = False,
    spared: Annotated[
        list[str] | None,
        typer.Option(
            "--except",
            metavar="JOB",
            help="With --all, leave these out. Repeat it, or use commas.",
            autocompletion=arguments.job_names,
        ),
    ] = None,
    length: For = None,
    reason: ReasonOption = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until their running runs have ended.")] = False,
    timeout: arguments.Timeout = None,
    all_namespaces: AllNamespaces = False,
) -> None:
    """Pause jobs. New requests are rejected, queued runs wait, and running ones finish."""
    _check_choice(jobs, everything, all_namespaces)
    if spared and not everything:
        raise InvalidRequest("--except needs --all")
    duration, limit = arguments.duration("--for", length), arguments.wait_limit(timeout, wait)
    client = session.client
    if everything:
        pauses = [
            client.pause_all(except_=_split(spared), duration=duration, reason=reason, all_namespaces=all_namespaces)
        ]
    else:
        pauses = client.pause(*jobs or [], duration=duration, reason=reason)
    if not session.printed_as_data(pauses):
        for each in pauses:
            output.say(_describe(each))
    for other in client.policies():
        if other.spec.suspend and other not in pauses and any(_same_jobs(other, each) for each in pauses):
            output.note(f"also in force: {_describe(other)}")
    if wait:
        said = set()

        def tell(running: list["JobView"]) -> None:
            if (text := f"waiting for the runs of {', '.join(job.name for job in running)} to end") not in said:
                said.add(text)
                output.note(text)

        client.wait_until_idle(pauses, limit, tell)
        output.note("none of the paused jobs is running")


@commands.command()
@with_session
def resume(
    session: Session,
    jobs: Jobs = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Undo pause --all. Jobs that were paused by name stay paused.")
    ] = False,
    all_users: AllUsers = False,
    all_namespaces: AllNamespaces = False,
) -> None:
    """Undo your pause, or a pause after failures. Lists what is still in force, and exits 12 if still paused."""
    _check_choice(jobs, everything, all_namespaces)
    client = session.client
    if everything:
        lifted = client.resume_all(all_namespaces=all_namespaces, all_users=all_users)
    else:
        lifted = client.resume(*jobs or [], all_users=all_users)
    _show(session, lifted, "spec.suspend", all_namespaces)


@commands.command()
@with_session
def exclude_node(
    session: Session,
    node: Node,
    jobs: Annotated[
        list[str] | None,
        typer.Option(
            "--job", metavar="JOB", help="Only for these. Repeat it, or use commas.", autocompletion=arguments.job_names
        ),
    ] = None,
    length: For = None,
    reason: ReasonOption = None,
    force: Annotated[bool, typer.Option("--force", help="Go ahead although no node or worker has this name.")] = False,
    all_namespaces: AllNamespaces = False,
) -> None:
    """Keep the namespace's jobs, or with -A all jobs, off a node or a worker's host. Running work is left alone."""
    policy = session.client.exclude_node(
        node,
        jobs=_split(jobs),
        duration=arguments.duration("--for", length),
        reason=reason,
        all_namespaces=all_namespaces,
        force=force,
    )
    if not session.printed_as_data(policy):
        output.say(_describe(policy))


@commands.command()
@with_session
def include_node(
    session: Session, node: Node, all_users: AllUsers = False, all_namespaces: AllNamespaces = False
) -> None:
    """Undo your exclude-node. Lists what is still in force, and exits 12 if the node is still excluded."""
    lifted = session.client.include_node(node, all_namespaces=all_namespaces, all_users=all_users)
    _show(session, lifted, "spec.excludedNodes", all_namespaces)


def _check_choice(jobs: list[str] | None, everything: bool, all_namespaces: bool) -> None:
    if bool(jobs) == everything:
        raise InvalidRequest("give either the names of jobs or --all")
    if all_namespaces and not everything:
        raise InvalidRequest("-A needs --all; for a job in another namespace, use -n")


def _split(lists: list[str] | None) -> list[str]:
    return [name for each in lists or [] for name in each.split(",")]


def _same_jobs(one: "PolicyView", other: "PolicyView") -> bool:
    return (one.namespace, one.spec.jobs, one.spec.selector) == (other.namespace, other.spec.jobs, other.spec.selector)


def _describe(policy: "PolicyView") -> str:
    spec = policy.spec
    jobs = ", ".join([*spec.jobs, *(["the jobs that its selector matches"] if spec.selector else [])]) or "all jobs"
    jobs += f" except {', '.join(spec.except_)}" if spec.except_ else ""
    nodes = [*spec.excluded_nodes, *(["the nodes that its selector matches"] if spec.excluded_node_selector else [])]
    effects = [f"suspends {jobs}"] if spec.suspend else []
    effects += [f"keeps {jobs} off {', '.join(nodes)}"] if nodes else []
    effects += [f"sets quiet hours {', '.join(spec.quiet_hours.windows)} for {jobs}"] if spec.quiet_hours else []
    title = f"JobPolicy {policy.namespace}/{policy.name}" if policy.namespace else f"ClusterJobPolicy {policy.name}"
    until = f" until {output.when(spec.until)}" if spec.until else ""
    reason = f" ({spec.reason})" if spec.reason else ""
    user = f", made by {policy.made_by}" if policy.made_by else ""
    return f"{title} {' and '.join(effects) or 'has no effect'}{until}{reason}{user}"


def _show(session: Session, lifted: "Lifted", field: str, all_namespaces: bool) -> None:
    if not lifted.removed:
        session.require_namespace(all_namespaces)
    if not session.printed_as_data(lifted):
        _list(lifted, field, session.client.user())
    if lifted.blocked:
        raise typer.Exit(exits.STILL_IN_FORCE)


def _list(lifted: "Lifted", field: str, user: str) -> None:
    from jobgate.core.scheduling.policies import undo_command

    for policy in lifted.removed:
        output.say(f"removed: {_describe(policy)}")
    if not lifted.removed:
        output.say("nothing was removed" if lifted.blocked else "nothing to undo")
    for policy in lifted.policies:
        output.say(f"still in force: {_describe(policy)}")
        if policy.own and (command := undo_command(policy.namespace, policy.spec)):
            output.say(f"  to lift it: {command}{' --all-users' if policy.is_of_another(user) else ''}")
    for job in lifted.jobs:
        output.say(f"still in force: {field} of JobDefinition {job}")
    if not lifted.complete:
        output.note("you may not list ClusterJobPolicies, so none is shown; `jobgate status` shows a suspended job")
