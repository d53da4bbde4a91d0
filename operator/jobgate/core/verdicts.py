"""How an attempt on a worker or a remote executor ends, once the work has given its verdict."""

from jobgate.core.model.records import Outcome, Run, Verdict
from jobgate.core.run import lifecycle
from jobgate.resources.run import Phase


def outcome(run: Run, verdict: Verdict) -> Outcome:
    """Work that no stop reached keeps its own result. The operator may have been away when it ended."""
    own, stop = lifecycle.outcome_of(verdict, run), run.attempts[-1].stop
    if stop is None:
        return own
    # An abort must still prevent the next launch, which a failure or a delay would bring.
    prevents_launch = stop.phase == Phase.ABORTED and verdict.result in ("Failed", "Delayed")
    return own if verdict.by_itself and not prevents_launch else stop.but(items=verdict.items)
