"""One run or JobHold: what it waits for or why it ended, its attempts, and its log."""

from jobgate.client import states
from jobgate.client.client import Client
from jobgate.client.errors import JobError, NotFound, RunNotFound
from jobgate.client.views import ChainView, RunView
from jobgate.console.page_request import PageRequest
from jobgate.console.pages.job import failure_holds
from jobgate.console.records import as_record
from jobgate.core.logs.text import LIVE_LINES, live_tail
from jobgate.core.model.objects import JobWorker
from jobgate.core.model.records import Attempt, Run
from jobgate.resources.reasons import Reason
from jobgate.resources.run import Phase

_CHAIN_ROWS = _EVENTS_PER_PAGE = 50


def step_results(attempt: Attempt) -> dict[str, str | None]:
    """Steps run in order, so those before the one that decided the outcome succeeded."""
    steps, outcome = list(attempt.steps), attempt.outcome
    if outcome and outcome.phase == Phase.SUCCEEDED:
        return dict.fromkeys(steps, Phase.SUCCEEDED)
    if outcome is None or outcome.step not in steps:
        return dict.fromkeys(steps)
    results = [*[Phase.SUCCEEDED] * steps.index(outcome.step), outcome.phase, *["Not run"] * len(steps)]
    return dict(zip(steps, results, strict=False))


def _logs(request: PageRequest, run: Run, recorded: bool) -> tuple[dict[str, str], str | None]:
    """Returns the logs by title, and the error if the pod's log cannot be read."""
    saved = (request.from_operator(lambda: request.client.saved_logs(run.id)) if recorded else None) or []
    logs = {f"Attempt {each.attempt}": each.text for each in saved}
    last = run.attempts[-1] if run.attempts else None
    if not last or not last.started_at or any(each.attempt == last.number for each in saved):
        return logs, None
    try:
        tails = request.client.log_tails(RunView.of_record(run), LIVE_LINES + 1)
    except JobError as error:
        return logs, f"The log of pod {last.pod} cannot be read: {error}"
    live = {f"Attempt {last.number}, {step}": live_tail(text) for step, text in tails.items()}
    return logs | live, None


def _awaited_worker(request: PageRequest, run: Run) -> JobWorker | None:
    """Only the run's message says which worker it waits for."""
    if run.reason not in (Reason.NO_EVIDENCE, Reason.RECOVERING) or states.is_stuck(run):
        return None
    listed = request.read_if_allowed(Client.job_workers)
    words = run.message.split()
    return next((each for each in listed if each.meta.name in words or f"({each.meta.name})" in words), None)


def _can_abort(request: PageRequest, run: Run) -> bool:
    if run.phase.final or run.phase == Phase.STOPPING or states.is_damaged_and_held(run):
        return False
    if run.phase == Phase.QUEUED:
        return True
    # A run keeps the definition that it was admitted with. Without its record, the job's present one must do.
    jobs = () if run.definition else request.read_if_allowed(Client.jobs)
    spec = run.definition or next((job.spec for job in jobs if job.key == run.job_key), None)
    return spec is None or spec.abortable


def _holds_left(request: PageRequest, run: Run) -> list[Run]:
    holds = failure_holds(request, run.job) if run.attempts and run.definition and run.spec.hold_after_failure else []
    return [each for each in holds if each.hold and each.hold.after_failure and each.hold.after_failure.run == run.name]


def _chain(request: PageRequest, run: Run) -> ChainView | None:
    """A root is marked as one only when it ends."""
    if run.slice or (run.phase.final and not run.root):
        return None
    try:
        chain = request.from_operator(lambda: request.client.chain(run.id))
    except NotFound:
        return None  # It has just been pruned, or the operator is older than this console.
    return chain if chain and (len(chain.runs) > 1 or chain.waiting) else None


def _chain_rows(chain: ChainView, run: Run) -> list[Run]:
    """Of a long chain, keeps first the run, its parents, and the runs that have not succeeded."""
    parents = {each.run_id for each in run.parents.values()}
    ranked = sorted(chain.runs, key=lambda it: (it.id != run.id, it.id not in parents, it.phase == Phase.SUCCEEDED))
    kept = {each.id for each in ranked[:_CHAIN_ROWS]}
    return [each for each in chain.runs if each.id in kept]


def show(request: PageRequest) -> str:
    try:
        record = request.from_operator(lambda: request.client.record(request.path["run"]))
    except RunNotFound:
        record = None  # A JobRun has no record until it is admitted.
    run = record or as_record(request.client.status(request.path["run"]))
    why = request.from_operator(lambda: request.client.why_run(run.id)) if record and not run.phase.final else None
    about = {"run": run, "why": why, "awaited": _awaited_worker(request, run)}
    if run.hold:
        waiting = [] if run.phase.final else [each for each in request.active_runs() if each.blocker == run.id]
        return request.render("hold.html", **about, waiting=waiting)
    logs, log_problem = _logs(request, run, record is not None)
    chain = _chain(request, run) if record else None
    return request.render(
        "run.html",
        **about,
        can_abort=_can_abort(request, run),
        chain=chain,
        chain_rows=_chain_rows(chain, run) if chain else [],
        events=request.paginate(run.events, _EVENTS_PER_PAGE),
        holds=_holds_left(request, run),
        logs=logs,
        log_problem=log_problem,
        step_results=step_results,
    )
