"""The class that users write."""

from collections.abc import Awaitable, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jobgate.sdk.context import Context


class Job:
    """Only `execute` is required, and any step may be async. Runs that overlap share the one instance.

    The attributes are a JobDefinition's fields in snake case. None leaves a field at its default.
    """

    name: str | None = None
    """By default the class's name: ImportPrices becomes import-prices."""
    labels: Mapping[str, str] | None = None
    display_name: str | None = None
    description: str | None = None

    every: str | timedelta | None = None
    cron: str | None = None
    schedule: Mapping[str, Any] | None = None
    """The schedule's other fields, such as catch_up."""
    slices: Mapping[str, Any] | None = None
    time_zone: str | None = None
    """For cron or slices."""
    topic: str | None = None
    batch_size: int | None = None
    """For topic or slices."""
    after: "JobRef | Sequence[JobRef] | None" = None
    """The jobs that this one follows. A job with slices names them in `slices`, under the key after."""
    events: Mapping[str, Any] | None = None
    """Which events of other jobs this one runs for, such as {"jobs": [Export], "types": ["Failed"]}."""
    late_after: str | timedelta | None = None

    parameters: Mapping[str, str] | None = None
    required_parameters: Sequence[str] | None = None
    concurrency_key: str | None = None
    """The name of a parameter. max_concurrent and when_busy then count for each of its values."""
    max_concurrent: int | None = None
    when_busy: str | None = None
    suspend: bool | None = None
    abortable: bool | None = None
    excluded_nodes: Sequence[str] | None = None
    timeouts: Mapping[str, Any] | None = None
    retry: Mapping[str, Any] | None = None
    hold_after_failure: bool | None = None
    pause_after_failures: int | None = None
    history: Mapping[str, Any] | None = None
    log_size: str | None = None
    log_link: str | None = None
    release_after: str | timedelta | None = None
    """For workers only."""

    def prepare(self, ctx: "Context") -> bool | Awaitable[bool | None] | None:
        """Return False to skip the run. With IgnorePreconditions or ForceExecution, the run continues."""
        return True

    def execute(self, ctx: "Context") -> int | Awaitable[int | None] | None:
        """Does the work, and may return how many items it processed."""
        raise NotImplementedError

    def after_execution(self, ctx: "Context") -> Awaitable[None] | None:
        """Called after `execute` has succeeded."""
        return None

    def on_error(self, ctx: "Context", error: Exception) -> bool | Awaitable[bool | None] | None:
        """Called when the step `ctx.step` has raised. Return True to ignore the error and continue."""
        return False


JobRef = str | type[Job] | Job
"""A job's name, its class, or an instance."""
