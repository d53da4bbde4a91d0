"""The command that draws the dependencies."""

import sys
from typing import Annotated

from jobgate.cli import output
from jobgate.cli.arguments import AllNamespaces, argument, job_names
from jobgate.cli.session import Commands, Session
from jobgate.client.errors import InvalidRequest

commands = Commands()

_JOB = "Only this job, the jobs after it, and all that they follow."


@commands.add(mermaid=True)
def graph(
    session: Session,
    job: Annotated[str | None, argument("JOB", _JOB, job_names)] = None,
    all_namespaces: AllNamespaces = False,
) -> None:
    """Draw which jobs follow which, with their latest states. -o mermaid prints a Mermaid flowchart."""
    from jobgate.cli import graph_text

    if job and all_namespaces:
        raise InvalidRequest("a name belongs to one namespace: use -n, not -A")
    jobs = session.client.graph(job, all_namespaces=all_namespaces)
    if not jobs:
        session.require_namespace()
        output.note(f"no job{session.scope} has after, slices.after or events")
    if session.output == "mermaid":
        output.say(*graph_text.mermaid(jobs))
    elif not session.printed_as_data(jobs) and jobs:
        unicode = (sys.stdout.encoding or "").lower().startswith("utf")
        session.print_table(list(graph_text.tree_rows(jobs, unicode=unicode)), optional=["NOTE"])
