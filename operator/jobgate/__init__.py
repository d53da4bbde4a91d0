"""jobgate's Python interface. All but the errors are loaded on first use, so that the command starts quickly."""

from importlib import import_module
from typing import TYPE_CHECKING

from jobgate.client.errors import AccessDenied as AccessDenied
from jobgate.client.errors import InvalidRequest as InvalidRequest
from jobgate.client.errors import JobAlreadyQueued as JobAlreadyQueued
from jobgate.client.errors import JobError as JobError
from jobgate.client.errors import JobNotFound as JobNotFound
from jobgate.client.errors import JobRejected as JobRejected
from jobgate.client.errors import JobSuspended as JobSuspended
from jobgate.client.errors import NotFound as NotFound
from jobgate.client.errors import RunNotFound as RunNotFound
from jobgate.client.errors import Unreachable as Unreachable
from jobgate.client.errors import WaitTimeout as WaitTimeout
from jobgate.client.errors import WrongState as WrongState

if TYPE_CHECKING:
    from jobgate.client.client import Client as Client
    from jobgate.client.views import JobView as JobView
    from jobgate.client.views import PolicyView as PolicyView
    from jobgate.client.views import RunView as RunView
    from jobgate.local.scheduler import Scheduler as Scheduler
    from jobgate.protocol.messages import NewMessage as NewMessage
    from jobgate.resources.run import Phase as Phase
    from jobgate.resources.run import Priority as Priority
    from jobgate.sdk.context import Aborted as Aborted
    from jobgate.sdk.context import Context as Context
    from jobgate.sdk.job import Job as Job

_LAZY_EXPORTS = {
    "protocol.messages": ["NewMessage"],
    "resources.run": ["Phase", "Priority"],
    "client.client": ["Client"],
    "sdk.context": ["Aborted", "Context"],
    "sdk.job": ["Job"],
    "local.scheduler": ["Scheduler"],
    "client.views": ["JobView", "PolicyView", "RunView"],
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
