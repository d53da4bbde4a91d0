"""Finds a job by `module:Class`."""

import pkgutil
import sys
from contextvars import ContextVar
from pathlib import Path

from jobgate.client.errors import InvalidRequest
from jobgate.sdk.job import Job

importing: ContextVar[bool] = ContextVar("importing", default=False)
"""True while `load` imports a job's module, which must not start a Scheduler then."""


def load(target: str) -> Job:
    module, _, name = target.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), *name.split("."))) or module.endswith(".py"):
        raise InvalidRequest(f"{target!r} is not MODULE:CLASS, such as shop.jobs:ImportPrices")
    # Search the current directory first, as `python -m` does.
    sys.path.insert(0, str(Path.cwd()))
    mark = importing.set(True)
    try:
        found = pkgutil.resolve_name(target)
        job = found() if isinstance(found, type) and issubclass(found, Job) else found
    except (Exception, SystemExit) as error:
        raise InvalidRequest(f"cannot load {target}: {type(error).__name__}: {error}") from error
    finally:
        importing.reset(mark)
    if not isinstance(job, Job):
        raise InvalidRequest(f"{target} is neither a subclass of jobgate.Job nor an instance of one")
    return job
