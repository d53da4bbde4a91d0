"""The command line. Commands import slow modules only when they run, so that help and completion are quick."""

import io
import sys
from functools import partial

import typer

from jobgate.cli import (
    activity,
    admin,
    convert,
    graph,
    hold,
    policies,
    python,
    runs,
    schedules,
    slices,
    status,
    topics,
    validate,
)
from jobgate.cli.session import Session, with_session

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)


@app.callback()
@partial(with_session, mermaid=True)
def root(session: Session) -> None:
    """Decide when jobs may run on Kubernetes."""


for module in (
    runs,
    hold,
    status,
    activity,
    graph,
    policies,
    schedules,
    slices,
    topics,
    python,
    validate,
    convert,
    admin,
):
    app.add_typer(module.commands)


@app.command()
def operator() -> None:
    """Run the operator. JOBGATE_* environment variables configure it."""
    from jobgate.service import process

    process.main()


@app.command()
def hosted_console() -> None:
    """Run the console for a team, with sign-in. JOBGATE_* environment variables configure it."""
    from jobgate.console.hosted import process

    process.main()


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    app()
