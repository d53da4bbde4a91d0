"""jobgate's Python interface. Each name is loaded when it is first used, so that the command starts quickly."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jobgate.core.messages import NewMessage as NewMessage
    from jobgate.resources.run import Phase as Phase
    from jobgate.resources.run import Priority as Priority
    from jobgate.sdk.client import Client as Client
    from jobgate.sdk.errors import AccessDenied as AccessDenied
    from jobgate.sdk.errors import InvalidRequest as InvalidRequest
    from jobgate.sdk.errors import JobAlreadyQueued as JobAlreadyQueued
    from jobgate.sdk.errors import JobError as JobError
    from jobgate.sdk.errors import JobNotFound as JobNotFound
    from jobgate.sdk.errors import JobRejected as JobRejected
    from jobgate.sdk.errors import JobSuspended as JobSuspended
    from jobgate.sdk.errors import NotFound as NotFound
    from jobgate.sdk.errors import RunNotFound as RunNotFound
    from jobgate.sdk.errors import Unreachable as Unreachable
    from jobgate.sdk.errors import WaitTimeout as WaitTimeout
    from jobgate.sdk.errors import WrongState as WrongState
    from jobgate.sdk.runtime.context import Context as Context
    from jobgate.sdk.runtime.job import Job as Job
    from jobgate.sdk.runtime.scheduler import Scheduler as Scheduler
    from jobgate.sdk.runtime.stopping import Aborted as Aborted
    from jobgate.sdk.views import JobView as JobView
    from jobgate.sdk.views import PolicyView as PolicyView
    from jobgate.sdk.views import RunView as RunView

_EXPORTS = {
    "core.messages": ["NewMessage"],
    "resources.run": ["Phase", "Priority"],
    "sdk.client": ["Client"],
    "sdk.errors": [
        "AccessDenied",
        "InvalidRequest",
        "JobAlreadyQueued",
        "JobError",
        "JobNotFound",
        "JobRejected",
        "JobSuspended",
        "NotFound",
        "RunNotFound",
        "Unreachable",
        "WaitTimeout",
        "WrongState",
    ],
    "sdk.runtime.context": ["Context"],
    "sdk.runtime.job": ["Job"],
    "sdk.runtime.scheduler": ["Scheduler"],
    "sdk.runtime.stopping": ["Aborted"],
    "sdk.views": ["JobView", "PolicyView", "RunView"],
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}

# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_MODULES})
