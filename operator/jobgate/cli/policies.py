"""Commands that pause jobs and exclude nodes."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from typing import TYPE_CHECKING, Annotated

import typer

from jobgate.cli import arguments, exits, output
from jobgate.cli.arguments import AllNamespaces, argument, job_names
from jobgate.cli.session import Commands, Session, option
from jobgate.client.errors import AccessDenied, InvalidRequest

if TYPE_CHECKING:
    from jobgate.client.views import JobView, Lifted, PolicyView

commands = Commands()

Jobs = Annotated[list[str] | None, argument("JOB...", "The jobs, by name.", job_names)]
Node = Annotated[str, argument("NODE", "A node's name, or the host of a worker outside the cluster.")]
Selector = Annotated[str | None, option("--selector -l SELECTOR", "The jobs, by the labels of their JobDefinitions.")]
AllUsers = Annotated[bool, option("--all-users", "Also undo what other users made.")]
For = Annotated[str | None, option("--for DURATION", "End automatically after this long.")]
ReasonOption = Annotated[str | None, option("--reason TEXT", "Shown on every run that waits because of this.")]


def _jobs_option(usage: str, help: str) -> object:
    return option(usage, f"{help} Repeat it, or use commas.", autocompletion=job_names)


@commands.add()
def pause(
    session: Session,
    jobs: Jobs = None,
    selector: Selector = None,
    everything: Annotated[bool, option("--all", "Every job in the namespace, or with -A in the cluster.")] = False,
    excepted: Annotated[
        list[str] | None, _jobs_option("--except JOB", "With --all or -l, leave these jobs out.")
    ] = None,
    from_: Annotated[
        str | None,
        option("--from TIME", "Start later: in a duration such as 2h, or at a time such as 2027-01-05T08:00Z."),
    ] = None,
    length: For = None,
    reason: ReasonOption = None,
    wait: Annotated[bool, option("--wait", "Wait until their running runs have ended.")] = False,
    timeout: arguments.Timeout = None,
    all_namespaces: AllNamespaces = False,
) -> None:
    """Pause jobs. New requests are rejected, queued runs wait, and running ones finish."""
    _check_choice(jobs, selector, everything, all_namespaces)
    if excepted and jobs:
        raise InvalidRequest("--except needs --all or -l")
    start, duration = arguments.instant("--from", from_, ahead=True), arguments.duration("--for", length)
    limit, client = arguments.wait_limit(timeout, wait), session.client
    if jobs:
        pauses = client.pause(*jobs, start=start, duration=duration, reason=reason)
    else:
        make = client.pause_all if selector is None else partial(client.pause_matching, selector)
        exempt = _split(excepted)
        pauses = [make(except_=exempt, start=start, duration=duration, reason=reason, all_namespaces=all_namespaces)]
    session.print_result(pauses, *map(_describe, pauses))
    for state, others in (("in force", client.policies()), ("scheduled", client.scheduled_policies())):
        for other in others:
            if other.spec.suspend and other not in pauses and any(_same_jobs(other, each) for each in pauses):
                output.note(f"also {state}: {_describe(other)}")
    _warn_of_unpaused(session, pauses)
    if wait:
        note_once = cache(output.note)

        def report(running: list["JobView"]) -> None:
            note_once(f"waiting for the runs of {', '.join(job.name for job in running)} to end")

        client.wait_until_idle(pauses, limit, report)
        output.note("none of the paused jobs is running")


def _warn_of_unpaused(session: Session, pauses: list["PolicyView"]) -> None:
    from jobgate.client.states import not_enforced

    # Someone who may pause jobs may lack the right to list them.
    with suppress(AccessDenied):
        for job in session.client.jobs(all_namespaces=any(each.namespace is None for each in pauses)):
            if (gap := not_enforced(job)) and any(each.covers(job) for each in pauses):
                output.note(f"warning: the pause does not stop new pods of {job.key}, which is not enforced: {gap}")
            if any(each.covers(job) and not each.pauses(job) for each in pauses):
                output.note(f"{job.key} still sends notifications. Only a pause that names it stops them")


@commands.add()
def resume(
    session: Session,
    jobs: Jobs = None,
    selector: Annotated[str | None, option("--selector -l SELECTOR", "Undo pause -l with the same selector.")] = None,
    everything: Annotated[
        bool, option("--all", "Undo pause --all. Jobs paused by name or by label stay paused.")
    ] = False,
    all_users: AllUsers = False,
    reason: arguments.ActionReason = None,
    all_namespaces: AllNamespaces = False,
) -> None:
    """Undo your pause, even one that starts later, or a pause after failures. Exits 12 if still paused."""
    _check_choice(jobs, selector, everything, all_namespaces)
    client = session.client
    if jobs:
        resumed = client.resume(*jobs, all_users=all_users, reason=reason)
    elif selector is not None:
        resumed = client.resume_matching(selector, all_namespaces=all_namespaces, all_users=all_users, reason=reason)
    else:
        resumed = client.resume_all(all_namespaces=all_namespaces, all_users=all_users, reason=reason)
    _print_lifted(session, resumed, "spec.suspend", resumed.scheduled)


@commands.add()
def exclude_node(
    session: Session,
    node: Node,
    jobs: Annotated[list[str] | None, _jobs_option("--job JOB", "Only for these jobs.")] = None,
    length: For = None,
    reason: ReasonOption = None,
    force: Annotated[bool, option("--force", "Continue even if no node or worker has this name.")] = False,
    all_namespaces: AllNamespaces = False,
) -> None:
    """Keep the namespace's jobs, or with -A all jobs, off a node or a worker's host. Running work continues."""
    duration = arguments.duration("--for", length)
    policy = session.client.exclude_node(
        node, jobs=_split(jobs), duration=duration, reason=reason, all_namespaces=all_namespaces, force=force
    )
    session.print_result(policy, _describe(policy))


@commands.add()
def include_node(
    session: Session,
    node: Node,
    all_users: AllUsers = False,
    reason: arguments.ActionReason = None,
    all_namespaces: AllNamespaces = False,
) -> None:
    """Undo your exclude-node. Lists what is still in force, and exits 12 if the node is still excluded."""
    lifted = session.client.include_node(node, all_namespaces=all_namespaces, all_users=all_users, reason=reason)
    _print_lifted(session, lifted, "spec.excludedNodes")


def _check_choice(jobs: list[str] | None, selector: str | None, everything: bool, all_namespaces: bool) -> None:
    if bool(jobs) + (selector is not None) + everything != 1:
        raise InvalidRequest("give either the names of jobs, or -l, or --all")
    if all_namespaces and jobs:
        raise InvalidRequest("-A needs --all or -l; for a job in another namespace, use -n")


def _split(lists: list[str] | None) -> list[str]:
    return [name for each in lists or [] for name in each.split(",")]


def _same_jobs(one: "PolicyView", other: "PolicyView") -> bool:
    return (one.namespace, one.spec.jobs, one.spec.selector) == (other.namespace, other.spec.jobs, other.spec.selector)


def _describe(policy: "PolicyView") -> str:
    from jobgate.core.scheduling.policies import effect_in_words

    spec = policy.spec
    title = f"JobPolicy {policy.namespace}/{policy.name}" if policy.namespace else f"ClusterJobPolicy {policy.name}"
    reason = f" ({spec.reason})" if spec.reason else ""
    user = f", made by {policy.maker}" if policy.made_by else ""
    return f"{title} {effect_in_words(spec, output.when)}{reason}{user}"


def _print_lifted(session: Session, lifted: "Lifted", field: str, scheduled: Sequence["PolicyView"] = ()) -> None:
    if not lifted.removed:
        session.require_namespace()
    if not session.printed_as_data(lifted):
        _describe_lifted(lifted, field, session.client.user(), scheduled)
    if lifted.blocked:
        raise typer.Exit(exits.STILL_IN_FORCE)


def _describe_lifted(lifted: "Lifted", field: str, user: str, scheduled: Sequence["PolicyView"]) -> None:
    from jobgate.core.scheduling.policies import undo_command

    output.say(*(f"removed: {_describe(policy)}" for policy in lifted.removed))
    if not lifted.removed:
        output.say("nothing was removed" if lifted.blocked or scheduled else "nothing to undo")
    for policy in [*lifted.policies, *scheduled]:
        output.say(f"still {'scheduled' if policy in scheduled else 'in force'}: {_describe(policy)}")
        if policy.own and (command := undo_command(policy.namespace, policy.spec)):
            output.say(f"  to lift it: {command}{' --all-users' if policy.is_of_another(user) else ''}")
    output.say(*(f"still in force: {field} of JobDefinition {job}" for job in lifted.jobs))
    if not lifted.complete:
        output.note("you may not list ClusterJobPolicies, so none is shown; `jobgate status` shows a suspended job")
