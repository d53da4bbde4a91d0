"""The controller's settings."""

from dataclasses import dataclass, field
from datetime import timedelta

from jobgate.core.executors.pod.template import Installation


@dataclass(frozen=True)
class Options:
    installation: Installation = field(default_factory=Installation)
    take_over_from: str | None = None
    resync_seconds: float = 60
    namespaces: tuple[str, ...] = ()
    """Those that the operator serves. Without any, it serves all."""
    operator_name: str = "unnamed"
    """How another operator's messages name this one."""
    rival_patience: timedelta = timedelta(seconds=15)
    """How long another operator that has taken over must have granted nothing, before this one takes over again."""
