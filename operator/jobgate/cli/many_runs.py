"""What run, rerun, wait and abort do with --each or -l. It is slow to import, so commands import it when they run."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

import typer

from jobgate.cli import exits, output
from jobgate.cli.progress import ManyProgress, run_line, tally
from jobgate.cli.session import Session
from jobgate.client.deadline import ANSWER_SECONDS, Timeout
from jobgate.client.errors import JobError, RunNotFound, Unreachable, WrongState
from jobgate.client.run_plans import RunPlan
from jobgate.client.views import RunView
from jobgate.client.words import counted
from jobgate.resources.reasons import Reason
from jobgate.resources.run import JobRunSpec, Phase

_LISTED_FAILURES = 20


def run_each(
    session: Session,
    shared: JobRunSpec,
    each: tuple[str, list[str]],
    run_batch: str | None,
    wait: bool,
    limit: timedelta | None,
    answer_timeout: Timeout,
) -> None:
    name, plan = session.client.plan_each(shared, *each, run_batch)
    # The name comes first, so that it is known even if the command is killed.
    if not session.wants_data:
        output.say(name)
    already = f", and {len(plan.existing)} already there" if plan.existing else ""
    output.note(f"requesting {counted(len(plan.requests), 'run')} with the label {plan.selector}{already}")
    to_continue = f"repeat the command with --batch {name}"
    runs = _carry_out(session, plan, wait, limit, answer_timeout, to_continue)
    _finish(session, plan.selector, runs, {"batch": name})


def rerun(
    session: Session,
    selector: str,
    priority: str,
    parameters: dict[str, str],
    reason: str | None,
    wait: bool,
    limit: timedelta | None,
) -> None:
    plan = session.client.plan_reruns(selector, priority, parameters, reason)
    _require_match(session, selector, plan.requests or plan.existing)
    output.note(f"running {len(plan.requests)} again" if plan.requests else "there is nothing to run again")
    _finish(session, selector, _carry_out(session, plan, wait, limit, ANSWER_SECONDS, "repeat the command"))


def wait(session: Session, selector: str, limit: timedelta | None) -> None:
    runs = session.client.select_runs(selector)
    _require_match(session, selector, runs)
    _finish(session, selector, _carry_out(session, RunPlan(selector, [], runs), True, limit))


def abort(session: Session, selector: str, reason: str | None, wait: bool, limit: timedelta | None) -> None:
    try:
        runs, refused, without_records = session.client.abort_all(selector, reason=reason)
    except (KeyboardInterrupt, Unreachable) as error:
        output.note("Some runs may have been aborted. To abort the others, repeat the command")
        if isinstance(error, JobError):
            raise
        raise typer.Exit(exits.INTERRUPTED) from None
    if without_records:
        output.note(f"runs that have no JobRun are left out, since records cannot be read: {without_records}")
    if not runs and not refused:
        session.require_namespace()
        output.note(f"no unfinished run matches {selector}{session.scope}")
    output.note(*refused)
    if wait:
        runs = _carry_out(session, RunPlan(selector, [], runs), True, limit)
    session.print_result({"selector": selector, "runs": runs}, *map(run_line, runs))
    if refused:
        raise WrongState(f"{counted(len(refused), 'run')} could not be aborted")


def summary(session: Session, selector: str, runs: Sequence[RunView], *, with_failures: bool = True) -> None:
    failures = [run for run in runs if run.phase.final and not run.ok]
    output.note(f"{counted(len(runs), 'run')}: {tally(Counter(run.phase for run in runs))}")
    if with_failures:
        output.note(*(f"- {run_line(run)}" for run in failures[:_LISTED_FAILURES]))
        if (more := len(failures) - _LISTED_FAILURES) > 0:
            output.note(f"and {more} more. To see all: {session.command('status', '-l', selector)}")
    if existing := sorted({run.job for run in failures if run.workload}):
        output.note(f"Only its owner can start the existing work of {', '.join(existing)} again")
    if (count := sum(not run.workload for run in failures)) and not (session.all_namespaces or session.local_file):
        output.note(f"To rerun the {count} that did not succeed: {session.command('rerun', '-l', selector)}")


def _require_match(session: Session, selector: str, found: Sequence[object]) -> None:
    if not found:
        raise RunNotFound(f"no run matches {selector}{session.scope}")


def _carry_out(
    session: Session,
    plan: RunPlan,
    wait: bool,
    limit: timedelta | None,
    answer_timeout: Timeout = None,
    to_continue: str = "",
) -> list[RunView]:
    progress = ManyProgress(plan.existing, len(plan.requests), waits=wait)
    with _saying_what_is_left(session, plan, progress, to_continue), progress:
        runs = plan.existing + session.client.submit_plan(plan, answer_timeout, progress.update)
        if unseen := sum(run.reason == Reason.UNSEEN for run in runs if plan.requests):
            output.note(f"no operator has answered {counted(unseen, 'request')} yet; they are saved, and will run")
        return session.client.wait_all(runs, limit, progress.update) if wait else runs


@contextmanager
def _saying_what_is_left(session: Session, plan: RunPlan, progress: ManyProgress, to_continue: str) -> Iterator[None]:
    selector = plan.selector
    try:
        yield
    except (KeyboardInterrupt, JobError) as error:
        if isinstance(error, JobError) and _stopped_at_first(list(progress.runs.values())[len(plan.existing) :]):
            output.note("stopped after the first request")
            raise
        if progress.runs:
            summary(session, selector, list(progress.runs.values()))
        if progress.unrequested:
            # A request that was on its way may have arrived.
            output.note(f"Up to {progress.unrequested} of {progress.total} were not requested. To do so, {to_continue}")
        if len(progress.runs) > progress.ended:
            output.note(f"Unfinished runs continue. To wait for them: {session.command('wait', '-l', selector)}")
            output.note(f"To stop them: {session.command('abort', '-l', selector)}")
        if isinstance(error, JobError):
            raise
        raise typer.Exit(exits.INTERRUPTED) from None


def _stopped_at_first(requested: list[RunView]) -> bool:
    """Whether the only request was rejected or withdrawn, so that nothing is left to continue."""
    unaccepted = (Reason.UNSEEN, Reason.JOB_NOT_FOUND)
    return len(requested) == 1 and (requested[0].phase == Phase.REJECTED or requested[0].reason in unaccepted)


def _finish(session: Session, selector: str, runs: list[RunView], more: dict[str, str] | None = None) -> None:
    summary(session, selector, runs)
    if not all(run.phase.final for run in runs):
        output.note(f"To wait for them: {session.command('wait', '-l', selector)}")
    session.print_result({**(more or {}), "selector": selector, "runs": runs})
    raise typer.Exit(exits.of_phases({run.phase for run in runs}))
