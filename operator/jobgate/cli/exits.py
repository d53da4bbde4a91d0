"""Exit codes. Scripts rely on them, so a number never changes its meaning."""

from jobgate.client import errors

FOUND_PROBLEMS = 11
STILL_IN_FORCE = 12
_PHASES = {"Succeeded": 0, "Skipped": 0, "Failed": 1, "Rejected": 3, "TimedOut": 4, "Aborted": 5}
_ERRORS = {
    errors.InvalidRequest: 2,
    errors.JobRejected: 3,
    errors.NotFound: 6,
    errors.AccessDenied: 7,
    errors.Unreachable: 8,
    errors.WaitTimeout: 9,
    errors.WrongState: 10,
}


def of_phase(phase: str) -> int:
    """0 while the run has not ended."""
    return _PHASES.get(phase, 0)


def of_error(error: errors.JobError) -> int:
    return next((code for kind, code in _ERRORS.items() if isinstance(error, kind)), 1)
