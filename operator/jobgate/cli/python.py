"""Commands for jobs that are written in Python, and for the workers that run them."""

import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from jobgate.cli import arguments, output
from jobgate.cli.arguments import AllNamespaces, argument
from jobgate.cli.session import Commands, Session, option
from jobgate.client.errors import InvalidRequest

commands = Commands()

Target = Annotated[str, argument("MODULE:CLASS", "A subclass of jobgate.Job, or an instance.")]


@commands.add()
def manifest(
    session: Session,
    target: Target,
    image: Annotated[str | None, option("--image IMAGE", "Run it in pods. The image needs jobgate.")] = None,
    worker: Annotated[bool, option("--worker", "Run it on workers.")] = False,
) -> None:
    """Print the JobDefinition of a Python class."""
    from jobgate.sdk.definition import manifest

    if bool(image) == worker:
        raise InvalidRequest("give either --image, to run it in pods, or --worker")
    # Anything that the module prints during its import must stay out of the manifest.
    with redirect_stdout(sys.stderr):
        body = manifest(target, image or None, session.namespace)
    output.data(body, as_json=session.output == "json")


@commands.add("exec")
def execute(session: Session, target: Target) -> None:
    """Run a Python class once, in a job's pod. This is the command that `manifest` gives the container."""
    from jobgate.sdk import pod

    raise typer.Exit(pod.main(target))


@commands.add()
def workers(
    session: Session,
    disable: Annotated[str | None, option("--disable ID", "Give this worker no more runs.")] = None,
    enable: Annotated[str | None, option("--enable ID", "Undo --disable.")] = None,
    reason: arguments.ActionReason = None,
    all_namespaces: AllNamespaces = False,
) -> None:
    """List the processes that run worker jobs, or disable or enable one."""
    from jobgate.cli import tables

    client = session.client
    if (disable is not None) + (enable is not None) + all_namespaces > 1:
        raise InvalidRequest("give only one of --disable, --enable and -A")
    if disable is not None:
        found = [client.disable_worker(disable, reason=reason)]
    elif enable is not None:
        found = [client.enable_worker(enable, reason=reason)]
    else:
        found = client.workers(all_namespaces=all_namespaces)
    session.print_list(found, tables.worker_row, f"there are no workers{session.scope}")
    if not session.wants_data:
        for worker in found:
            tables.print_worker_problems(worker)
