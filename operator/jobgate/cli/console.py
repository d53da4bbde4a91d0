"""The command that serves the web console."""

from typing import Annotated

import typer

from jobgate.cli import output
from jobgate.cli.session import Session, with_session

commands = typer.Typer()


@commands.command()
@with_session
def console(
    session: Session,
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="PORT", show_default=False, help="Default: any free one.")
    ] = 0,
    no_open: Annotated[bool, typer.Option("--no-open", help="Only print the link.")] = False,
) -> None:
    """Open the web console. It shows all namespaces if you may list them, unless -n names one."""
    import threading
    import webbrowser

    from jobgate.console.server import serve

    def announce(link: str) -> None:
        output.say(link)
        output.note("The link works once. Ctrl-C stops the console.")
        if not no_open:
            # Some browsers return only when their window is closed.
            threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()

    serve(session.client, all_namespaces=session.namespace is None, port=port, announce=announce)
