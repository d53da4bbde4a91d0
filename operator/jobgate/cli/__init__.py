"""The command line."""

import typer

app = typer.Typer(no_args_is_help=True)


@app.callback()
def root() -> None:
    """Decide when jobs may run on Kubernetes."""


@app.command()
def operator() -> None:
    """Run the operator. JOBGATE_* environment variables configure it."""
    from jobgate.service import process

    process.main()


def main() -> None:
    app()
