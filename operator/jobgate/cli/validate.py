"""The command that checks manifests before they are applied."""

import sys
from typing import Annotated

import typer

from jobgate.cli import exits, output
from jobgate.cli.arguments import argument
from jobgate.cli.session import Commands, Session, option
from jobgate.client.errors import InvalidRequest

commands = Commands()

_POD_SCHEMA = "Check pods against the output of: kubectl get --raw /openapi/v3/api/v1"


@commands.add()
def validate(
    session: Session,
    more: Annotated[list[str] | None, argument("PATH...", "More files or folders, as in -f *.yaml.")] = None,
    files: Annotated[
        list[str] | None, option("--filename -f PATH", "A file or a folder. - is stdin. May be repeated.")
    ] = None,
    recursive: Annotated[bool, option("--recursive -R", "Also read the folders inside a folder.")] = False,
    strict: Annotated[bool, option("--strict", "Exit 11 on a warning too.")] = False,
    pod_schema: Annotated[str | None, option("--pod-schema FILE", _POD_SCHEMA)] = None,
) -> None:
    """Check manifests for mistakes, with no cluster. Exits 11 on an error."""
    from jobgate.client import validation

    if not (paths := [*(files or []), *(more or [])]):
        raise InvalidRequest("name a file or a folder with -f, or use -f - for stdin")
    report = validation.validate(
        *(sys.stdin.buffer if each == "-" else each for each in paths),
        namespace=session.namespace,
        recursive=recursive,
        strict=strict,
        pod_schema=pod_schema,
    )
    session.print_result(report, *map(str, report.mistakes))
    for note in report.notes:
        output.note(note)
    errors = sum(each.level == "error" for each in report.mistakes)
    objects = f"objects checked: {report.checked}, of other kinds: {report.skipped}"
    output.note(f"{objects}, errors: {errors}, warnings: {len(report.mistakes) - errors}")
    if not report.ok:
        raise typer.Exit(exits.FOUND_PROBLEMS)
