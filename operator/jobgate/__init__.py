"""jobgate's Python interface. All but the errors are loaded on first use, so that the command starts quickly."""

from importlib import import_module
from typing import TYPE_CHECKING

from jobgate.client.errors import (
    AccessDenied as AccessDenied,
    BlockedByOwnHold as BlockedByOwnHold,
    HoldLost as HoldLost,
    InvalidRequest as InvalidRequest,
    JobAlreadyQueued as JobAlreadyQueued,
    JobError as JobError,
    JobNotFound as JobNotFound,
    JobRejected as JobRejected,
    JobSuspended as JobSuspended,
    NotFound as NotFound,
    RunNotFound as RunNotFound,
    Unreachable as Unreachable,
    WaitTimeout as WaitTimeout,
    WrongState as WrongState,
)

if TYPE_CHECKING:
    from jobgate.client.client import Client as Client
    from jobgate.client.held import Held as Held
    from jobgate.client.validation import (
        Mistake as Mistake,
        ValidationReport as ValidationReport,
        validate as validate,
    )
    from jobgate.client.views import (
        ChainView as ChainView,
        GraphJob as GraphJob,
        JobView as JobView,
        PolicyView as PolicyView,
        RunView as RunView,
    )
    from jobgate.local.scheduler import Scheduler as Scheduler
    from jobgate.protocol.messages import NewMessage as NewMessage
    from jobgate.resources.run import Phase as Phase, Priority as Priority
    from jobgate.sdk.context import Aborted as Aborted, Context as Context
    from jobgate.sdk.job import Job as Job

_LAZY_EXPORTS = {
    "protocol.messages": ["NewMessage"],
    "resources.run": ["Phase", "Priority"],
    "client.client": ["Client"],
    "client.held": ["Held"],
    "client.validation": ["Mistake", "ValidationReport", "validate"],
    "sdk.context": ["Aborted", "Context"],
    "sdk.job": ["Job"],
    "local.scheduler": ["Scheduler"],
    "client.views": ["ChainView", "GraphJob", "JobView", "PolicyView", "RunView"],
}
_MODULES = {name: module for module, names in _LAZY_EXPORTS.items() for name in names}

# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:
    _ERRORS = [name for name, value in globals().items() if isinstance(value, type)]
    __all__ = sorted([*_ERRORS, *_MODULES])

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_MODULES})
