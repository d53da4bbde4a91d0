"""The controller's settings."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from jobgate.core.executors.pod.template import Installation
from jobgate.core.logs.links import LogDefaults
from jobgate.core.model.stored import EARLIEST
from jobgate.core.ports import Webhook


@dataclass(frozen=True)
class Options:
    installation: Installation = field(default_factory=Installation)
    log_defaults: LogDefaults = field(default_factory=LogDefaults)
    webhook: Webhook | None = None
    """None if it is switched off."""
    take_over_from: str | None = None
    resync_seconds: float = 60
    namespaces: tuple[str, ...] = ()
    """The namespaces that the operator serves. If this is empty, it serves all."""
    operator_name: str = "unnamed"
    """How another operator's messages name this one."""
    takeover_delay: timedelta = timedelta(seconds=15)
    """After another operator has taken over, this one takes over again once the other has granted nothing this long."""
    names_checked_since: Callable[[], datetime | None] = lambda: EARLIEST
    """When the API server began to refuse false names on objects. None if it does not."""
    keep_activity: timedelta = timedelta(days=365)
