"""The bodies that the adapter of a remote job and the operator exchange."""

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
    """Set if this adapter replaces an earlier one in the same attempt. It must then only poll or stop the job."""


class AdapterReport(Input):
    starting: bool = False
    """Asks for permission to start the job. Start it only after an answer with `mayStart`."""
    uri: Annotated[str, Field(max_length=2000)] | None = None
    """The job's address on the executor. Repeat it in every report."""
    trouble: Annotated[str, Field(max_length=500), CLEANED] | None = None
    """Why the adapter cannot get the job's status. Leave this out when the status is known again."""
    verdict: JobResult | None = None
    """The result. Set it when the executor reports that the job ended, or when the job certainly did not start."""
    exit_code: Annotated[int, Field(ge=-(2**31), lt=2**31)] | None = None


class AdapterInstructions(Model):
    may_start: bool
    stop: bool
