"""What --downstream does. It is slow to import, so commands import it when they run."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

from jobgate.cli import exits, output
from jobgate.cli.progress import run_line, tally
from jobgate.cli.session import Session
from jobgate.client.deadline import WaitLimit
from jobgate.client.dependent_slices import DependentSlices
from jobgate.client.errors import AccessDenied, Unreachable
from jobgate.client.views import ChainView, RunView
from jobgate.client.words import counted
from jobgate.core.model.records import Run
from jobgate.resources.base import Span
from jobgate.resources.reasons import Reason
from jobgate.resources.run import Phase

_LISTED_FAILURES = 20


def require_records(session: Session) -> None:
    """Call this before a run is requested, so that no run starts whose chain cannot be followed."""
    try:
        with suppress(Unreachable):
            session.client.search(limit=1)
    except AccessDenied as error:
        raise AccessDenied(f"--downstream reads records, so no run was requested: {error}") from None


def _note_outage(error: Unreachable) -> None:
    output.note(f"still waiting: {error}")


def wait_for_chain(session: Session, first: RunView, limit: WaitLimit, exit_code: bool) -> int:
    """Returns the exit code."""
    shown: dict[str, tuple[Phase, str]] = {}
    try:
        for chain in session.client.watch_chain(first, limit.left, _note_outage):
            for run in chain.latest_runs if chain.result else _current(chain):
                if shown.get(run.id) != (run.phase, run.reason):
                    shown[run.id] = run.phase, run.reason
                    output.note(run_line(RunView.of_record(run)))
    except KeyboardInterrupt:
        output.note(f"The chain continues. To wait for it: {session.command('wait', first.name, '--downstream')}")
        return exits.INTERRUPTED
    output.note(*_summary(session, first, chain))
    session.print_result(chain)
    assert chain.result
    codes = (RunView.of_record(run).exit_code for run in _causes(chain) if run.phase == chain.result)
    return exits.of_job(chain.result, next(codes, None) if exit_code else None)


def _current(chain: ChainView) -> Iterator[Run]:
    """Leaves out the runs from before a rerun, whose jobs have yet to run again."""
    current = dict(chain.latest)
    for run in chain.latest_runs:
        if all(current.get(job, parent.run_id) == parent.run_id for job, parent in run.parents.items()):
            yield run
        else:
            current[run.job] = ""


def _causes(chain: ChainView) -> list[Run]:
    """The runs at which the chain broke. A join may have been skipped for a run in another branch."""
    by_id, causes = {run.id: run for run in chain.runs}, {}
    skipped = {run.id for run in chain.latest_runs if run.reason == Reason.PARENT_FAILED}
    for run in chain.latest_runs:
        if run.id in skipped:
            cause = by_id.get(run.blocker or "", run)
            # If a parent had no run, only the first of the skipped runs says something new.
            follows_skip = any(each.run_id in skipped for each in run.parents.values())
            if cause is not run or not follows_skip:
                causes[cause.id] = cause
        elif run.phase not in (Phase.SUCCEEDED, Phase.SKIPPED):
            causes[run.id] = run
    return list(causes.values())


def _summary(session: Session, first: RunView, chain: ChainView) -> Iterator[str]:
    runs, causes = chain.latest_runs, _causes(chain)
    yield f"{counted(len(runs), 'run')}: {tally(Counter(run.phase for run in runs))}"
    yield from (f"- {run_line(RunView.of_record(run))}" for run in causes[:_LISTED_FAILURES])
    if causes[_LISTED_FAILURES:]:
        yield f"and {len(causes) - _LISTED_FAILURES} more, which -o json lists"
    if existing := [run.job for run in causes if run.workload]:
        yield f"Only its owner can start the existing work of {existing[0]} again"
    if any(run.reason == Reason.PARENT_FAILED for run in causes):
        yield f"To run every parent, start the first job that this shows: {session.command('graph', first.job)}"
    failed = [run for run in causes if not run.workload and run.reason != Reason.PARENT_FAILED]
    if len(failed) == 1:
        if failed[0].attempts:
            yield f"To read its log: {session.command('logs', failed[0].name)}"
        yield f"To repair the chain: {session.command('rerun', failed[0].name, '--wait', '--downstream')}"
    elif failed:
        yield "To repair the chain:"
        yield from (f"  {session.command('rerun', run.name)}" for run in failed[:_LISTED_FAILURES])
        yield f"  {session.command('wait', first.name, '--downstream')}"


def wait_for_slices(session: Session, job: str, ranges: Sequence[Span], limit: WaitLimit) -> int:
    """Returns the exit code."""
    shown: list[DependentSlices] = []
    try:
        for found in session.client.watch_dependent_slices(job, ranges, limit.left, _note_outage):
            output.note(*(_slices_line(each) for each in found if each not in shown))
            shown = found
    except KeyboardInterrupt:
        output.note("the dependent slices continue")
        return exits.INTERRUPTED
    failed = [each.job for each in shown if each.gaps or each.blocked]
    output.note(*(f"To see how to repair {name}: {session.command('coverage', name)}" for name in failed))
    return exits.of_phase("Failed" if failed else "Succeeded")


def _slices_line(found: DependentSlices) -> str:
    total = found.done + found.left + found.gaps + found.blocked
    if not total:
        return f"{found.job}: no dependent slice is due"
    gaps = f", {counted(found.gaps, 'gap')}" if found.gaps else ""
    blocked = f", {found.blocked} blocked by a parent" if found.blocked else ""
    return f"{found.job}: {found.done} of {counted(total, 'dependent slice')} succeeded{gaps}{blocked}"
