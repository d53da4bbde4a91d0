"""What the adapter of a remote job and the operator say to each other."""

from typing import Annotated

from pydantic import Field

from jobgate.protocol.base import Input
from jobgate.protocol.reports import JobResult
from jobgate.resources.base import CLEANED, Model
from jobgate.resources.executors import RemoteSpec

SCRIPTS_FOLDER = "/remote/scripts"
SECRET_FOLDER = "/remote/secret"
SETTINGS_VARIABLE = "JOBGATE_REMOTE"


class AdapterSettings(Model):
    """The adapter gets this as JSON in JOBGATE_REMOTE."""

    remote: RemoteSpec
    uri: str | None = None
    """Set for a later adapter of the same attempt, which must only poll or stop."""


class AdapterReport(Input):
    starting: bool = False
    """Asks leave to send the start. Send it only after an answer with `mayStart`."""
    uri: Annotated[str, Field(max_length=2000)] | None = None
    """The job's address on the executor. Repeat it each time."""
    trouble: Annotated[str, Field(max_length=500), CLEANED] | None = None
    """Why the adapter cannot tell how the job stands. Leave it out once it can."""
    verdict: JobResult | None = None
    """The executor has reported the end, or has surely not started the job."""
    exit_code: Annotated[int, Field(ge=-(2**31), lt=2**31)] | None = None


class AdapterInstructions(Model):
    may_start: bool
    stop: bool
