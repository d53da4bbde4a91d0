"""The actions behind the forms. Each is safe to send twice, and the console remembers nothing about it."""

from collections.abc import Callable

from jobgate.console.actions import batches, policies, runs, slices, workers
from jobgate.console.actions.form import Done
from jobgate.console.page_request import PageRequest

__all__ = ["ALL", "Done"]

_JOB = "/jobs/{namespace}/{job}"
_RUN = "/runs/{namespace}/{run}"
_TOPIC = "/topics/{namespace}/{topic}"

ALL: dict[str, Callable[[PageRequest], Done]] = {
    f"{_JOB}/run": runs.run,
    f"{_JOB}/pause": policies.pause,
    f"{_JOB}/resume": policies.resume,
    f"{_JOB}/exclude": policies.exclude_node,
    f"{_JOB}/backfill": slices.backfill,
    f"{_JOB}/backfills/{{backfill}}/cancel": slices.cancel_backfill,
    f"{_JOB}/cursor": slices.move_cursor,
    f"{_RUN}/rerun": runs.rerun,
    f"{_RUN}/abort": runs.abort,
    f"{_RUN}/release": runs.release,
    f"{_TOPIC}/rerun": batches.rerun,
    f"{_TOPIC}/discard": batches.discard,
    f"{_TOPIC}/failed/{{batch}}/rerun": batches.rerun,
    f"{_TOPIC}/failed/{{batch}}/discard": batches.discard,
    "/policies/pause": policies.pause_all,
    "/policies/exclude": policies.exclude_node,
    "/policies/{policy}/lift": policies.lift,
    "/policies/{namespace}/{policy}/lift": policies.lift,
    "/workers/{namespace}/{worker}/disable": workers.disable,
    "/workers/{namespace}/{worker}/enable": workers.enable,
    "/workers/{namespace}/{worker}/release": workers.release,
}
