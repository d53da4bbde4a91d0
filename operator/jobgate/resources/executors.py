"""What does a job's work when it has no pod template of its own."""

from datetime import timedelta
from typing import Annotated

from pydantic import Field

from jobgate.resources.base import NAME_PATTERN, Model, PositiveDuration

_ObjectName = Annotated[str, Field(max_length=253, pattern=f"^{NAME_PATTERN}$")]


class WorkerSpec(Model):
    release_after: PositiveDuration | None = None
    """Free a run's hold once its worker has been silent this long. This gives up the promise of no overlap."""


class RemoteSpec(Model):
    url: Annotated[str, Field(max_length=2000, pattern=r"^https?://[^/@\s?#]+(/[^\s?#]*)?$")]
    """The executor's base, such as https://host:5000/jobs/. Credentials go in the secret, not here."""
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,199}$")] | None = None
    """The job's name on the executor. By default, the JobDefinition's."""
    poll_interval: PositiveDuration = timedelta(seconds=5)
    """How often to ask for its status and log lines."""
    scripts: _ObjectName | None = None
    """A ConfigMap whose files are uploaded with each start."""
    secret: _ObjectName | None = None
    """A Secret with any of: username and password, token, ca.crt."""
