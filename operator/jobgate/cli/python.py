"""Commands for jobs that are written in Python, and for the workers that run them."""

import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from jobgate.cli import output
from jobgate.cli.session import AllNamespaces, Session, with_session
from jobgate.client.errors import InvalidRequest

if TYPE_CHECKING:
    from jobgate.protocol.workers import WorkerBody

commands = typer.Typer()

Target = Annotated[str, typer.Argument(metavar="MODULE:CLASS", help="A subclass of jobgate.Job, or an instance.")]


@commands.command()
@with_session
def manifest(
    session: Session,
    target: Target,
    image: Annotated[
        str | None, typer.Option("--image", metavar="IMAGE", help="Run it in pods of this image, which has jobgate.")
    ] = None,
    worker: Annotated[bool, typer.Option("--worker", help="Run it on workers.")] = False,
) -> None:
    """Print the JobDefinition of a Python class."""
    from jobgate.sdk.definition import manifest

    if bool(image) == worker:
        raise InvalidRequest("give either --image, to run it in pods, or --worker")
    # What the module prints as it is imported must not end up in the manifest.
    with redirect_stdout(sys.stderr):
        body = manifest(target, image or None, session.namespace)
    output.data(body, as_json=session.output == "json")


@commands.command("exec")
@with_session
def execute(session: Session, target: Target) -> None:
    """Run a Python class once, in a job's pod. This is the command that `manifest` gives the container."""
    from jobgate.sdk import pod

    raise typer.Exit(pod.main(target))


@commands.command()
@with_session
def workers(
    session: Session,
    disable: Annotated[str | None, typer.Option(metavar="ID", help="Give this worker no more runs.")] = None,
    enable: Annotated[str | None, typer.Option(metavar="ID", help="Undo --disable.")] = None,
    all_namespaces: AllNamespaces = False,
) -> None:
    """List the processes that run worker jobs, or disable or enable one."""
    client = session.client
    if (disable is not None) + (enable is not None) + all_namespaces > 1:
        raise InvalidRequest("give only one of --disable, --enable and -A")
    if disable is not None:
        found = [client.disable_worker(disable)]
    elif enable is not None:
        found = [client.enable_worker(enable)]
    else:
        found = client.workers(all_namespaces=all_namespaces)
    if not found:
        session.require_namespace(all_namespaces)
    if session.printed_as_data(found):
        return
    if not found:
        output.note(f"there are no workers{session.scope(all_namespaces)}")
        return
    output.table([({"NAMESPACE": each.namespace} if all_namespaces else {}) | _row(each) for each in found])
    # Below the table, which is too wide for one more column of sentences.
    for line in (line for each in found for line in _troubles(each)):
        output.say("")
        output.say(line)


def _troubles(worker: "WorkerBody") -> Iterator[str]:
    from jobgate.core.executors.freeing_holds import release_command

    id_ = worker.identity.id
    if worker.no_evidence:
        command = release_command(worker.namespace, id_)
        yield f"{id_}: {worker.no_evidence}. Once you know that it has stopped: {command}"
    if worker.problem:
        yield f"{id_}: {worker.problem}"


def _state(worker: "WorkerBody") -> str:
    from jobgate.core.executors.freeing_holds import SILENCE

    if worker.no_evidence:
        return "NoEvidence"
    if worker.draining and not worker.busy:
        return "Stopped"
    if datetime.now(UTC) >= worker.last_seen + SILENCE:
        return "Silent"
    if worker.problem:
        return "Problem"
    return "Draining" if worker.draining else "Disabled" if worker.disabled else "Ready"


def _row(worker: "WorkerBody") -> dict[str, object]:
    identity, totals = worker.identity, worker.totals
    return {
        "APP": identity.app,
        "ID": identity.id,
        "HOST": identity.host,
        "PID": identity.pid,
        "VERSION": identity.version,
        "STATE": _state(worker),
        "SEEN": output.ago(worker.last_seen),
        "BUSY": f"{worker.busy}/{identity.slots}",
        "RUNS": totals.runs,
        "ERRORS": totals.errors,
        "ITEMS": totals.items,
        "SPEED": output.speed(worker.speed or None),
        "HOLDING": ", ".join(worker.holding) or "-",
        "JOBS": ", ".join(identity.jobs),
    }
